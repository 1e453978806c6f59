package io.tensorrelay.reactive.stream;

import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayException;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.BaseSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.util.Logger;
import reactor.util.Loggers;

/// One handler's run on one stream, from its start to its end or its cancel.
final class HandlerRun {
  private static final Logger LOG = Loggers.getLogger(HandlerRun.class);
  private static final Duration SHORTEST_PERIOD = Duration.ofMillis(10);

  private final Function<? super TensorStream, ? extends Publisher<?>> handler;
  private final StreamHandle stream;
  private final Duration grace;
  private final Runnable onOver;
  private final AtomicBoolean over = new AtomicBoolean();

  /// It exists before the handler starts, so that a cancel at any moment finds it.
  private final BaseSubscriber<Object> subscriber = new BaseSubscriber<>() {};

  private final Disposable.Swap startTask = Disposables.swap();
  private final Disposable.Swap cancelTimer = Disposables.swap();
  private final Disposable.Swap interruptTimer = Disposables.swap();
  private volatile @Nullable Thread startingOn;
  private volatile boolean cancelled;
  private boolean interrupted;

  /// `onOver` runs once, before the peer can hear that the handler has ended.
  HandlerRun(
      Function<? super TensorStream, ? extends Publisher<?>> handler,
      StreamHandle stream,
      Duration grace,
      Runnable onOver) {
    this.handler = handler;
    this.stream = stream;
    this.grace = grace;
    this.onOver = onOver;
  }

  /// Starts here, or in a task that a cancel can interrupt. `subscribeOn` would keep a worker,
  /// which counts as load on its thread for as long as the handler waits.
  void start(@Nullable Scheduler callbacks) {
    if (callbacks == null) {
      subscribe();
      return;
    }
    try {
      startTask.replace(callbacks.schedule(this::subscribe));
    } catch (Throwable refused) {
      onThrown(refused);
    }
  }

  /// Does nothing to a handler that has ended, whose clean-up may still be running in its task.
  void cancel() {
    if (markOver()) {
      cancelled = true;
      if (startingOn != null) {
        // The start may retry, or recover from the interrupt below, before it sees the cancel.
        Duration period = grace.compareTo(SHORTEST_PERIOD) > 0 ? grace : SHORTEST_PERIOD;
        interruptTimer.update(Flux.interval(period).subscribe(_ -> interruptStart()));
      }
      try {
        // First, since the handler's clean-up may need a lock that its blocked start holds.
        startTask.dispose();
      } finally {
        subscriber.dispose();
        // After a hang-up the peer's direction may still be open, and nobody else would end it.
        stream.cancel("its handler was cancelled");
      }
    }
  }

  /// A handler that gets the stream's error may still pass on what came before it. But one that is
  /// stalled behind a queue, as in `publishOn`, would never reach the error.
  void cancelLater() {
    if (!over.get()) {
      cancelTimer.update(Mono.delay(grace).subscribe(_ -> cancel()));
    }
  }

  private void subscribe() {
    // Written before `over` is read, so that a cancel either stops this start or sees it.
    startingOn = Thread.currentThread();
    try {
      if (over.get()) {
        return;
      }
      Flux.defer(() -> Flux.<Object>from(handler.apply(stream)))
          .transform(Discards::close)
          .doOnNext(Discards::closeElement)
          .doOnTerminate(this::onEnded)
          .doOnComplete(stream::complete)
          .doOnError(this::onFailed)
          // A disposed subscriber would log an error that the handler's clean-up had held back.
          .onErrorComplete()
          .subscribeWith(subscriber);
    } catch (Throwable fatal) {
      // Reactor throws such errors as a missing class, where it would signal any other.
      onThrown(fatal);
    } finally {
      leaveStart();
      interruptTimer.dispose();
    }
  }

  /// A task can be disposed only once. The lock keeps this from hitting the thread's next task.
  private synchronized void interruptStart() {
    Thread starter = startingOn;
    if (starter != null) {
      interrupted = true;
      starter.interrupt();
    }
  }

  private synchronized void leaveStart() {
    startingOn = null;
    if (interrupted) {
      // Not every executor clears the flag between tasks.
      var _ = Thread.interrupted();
    }
  }

  /// A start that outlives an end on another thread may be cleaning up, or blocked for good.
  private void onEnded() {
    Thread starter = startingOn;
    if (markOver() && starter != null && !starter.equals(Thread.currentThread())) {
      interruptTimer.update(Mono.delay(grace).subscribe(_ -> startTask.dispose()));
    }
  }

  /// Returns false if it was over already.
  private boolean markOver() {
    if (over.getAndSet(true)) {
      return false;
    }
    cancelTimer.dispose();
    onOver.run();
    return true;
  }

  private void onThrown(Throwable thrown) {
    markOver();
    onFailed(thrown);
    subscriber.dispose();
  }

  private void onFailed(Throwable error) {
    boolean interruptedByCancel =
        cancelled && Exceptions.unwrap(error) instanceof InterruptedException;
    if (interruptedByCancel || error instanceof RelayException) {
      LOG.debug("The handler of {} ended: {}", stream, error.toString());
    } else {
      LOG.warn("The handler of {} failed", stream, error);
    }
    stream.fail(error);
  }
}
