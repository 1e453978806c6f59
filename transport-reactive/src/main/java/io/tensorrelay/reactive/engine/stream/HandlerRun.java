package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.loop.Hop;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.BaseSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// One handler's run on one stream, from its start to its end or its cancel.
final class HandlerRun {
  private static final Logger LOG = Loggers.getLogger(HandlerRun.class);

  private final Function<? super TensorStream, ? extends Publisher<?>> handler;
  private final TensorStream stream;
  private final Runnable complete;
  private final Duration grace;
  private final Runnable onOver;
  private final AtomicBoolean over = new AtomicBoolean();

  /// It exists before the handler starts, so that a cancel at any moment finds it.
  private final BaseSubscriber<Object> subscriber = new BaseSubscriber<>() {};

  private final Disposable.Swap startTask = Disposables.swap();
  private final Disposable.Swap cancelTimer = Disposables.swap();
  private volatile boolean cancelled;

  /// `complete` ends the stream normally. `onOver` runs once, before the peer can hear that the
  /// handler has ended.
  HandlerRun(
      Function<? super TensorStream, ? extends Publisher<?>> handler,
      TensorStream stream,
      Runnable complete,
      Duration grace,
      Runnable onOver) {
    this.handler = handler;
    this.stream = stream;
    this.complete = complete;
    this.grace = grace;
    this.onOver = onOver;
  }

  void start(Hop hop) {
    try {
      startTask.replace(hop.run(this::subscribe));
    } catch (Throwable refused) {
      onThrown(refused);
    }
  }

  /// Does nothing to a handler that has ended, whose clean-up may still be running in its task.
  void cancel() {
    if (markOver()) {
      cancelled = true;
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
    if (over.get()) {
      return;
    }
    try {
      Flux.defer(() -> Flux.<Object>from(handler.apply(stream)))
          .transform(Discards::close)
          .doOnNext(Discards::closeElement)
          .doOnTerminate(this::markOver)
          .doOnComplete(complete)
          .doOnError(this::onFailed)
          // A disposed subscriber would log an error that the handler's clean-up had held back.
          .onErrorComplete()
          .subscribeWith(subscriber);
    } catch (Throwable fatal) {
      // Reactor throws such errors as a missing class, where it would signal any other.
      onThrown(fatal);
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
