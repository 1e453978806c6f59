package io.tensorrelay;

import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.RejectedExecutionException;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxOperator;
import reactor.core.publisher.Operators;
import reactor.core.scheduler.Scheduler;
import reactor.util.context.Context;

/// Moves signals to a scheduler. Each element is delivered or discarded, and never both.
final class ThreadHop<T> extends FluxOperator<T, T> {
  /// Closing as a hook does logs a failure, and goes on to the next element.
  private static final Context CLOSING =
      Operators.enableOnDiscard(Context.empty(), Discards::closeElement);

  private final Scheduler scheduler;
  private final int prefetch;

  ThreadHop(Flux<T> source, Scheduler scheduler, int prefetch) {
    super(source);
    this.scheduler = scheduler;
    this.prefetch = prefetch;
  }

  @Override
  public void subscribe(CoreSubscriber<? super T> downstream) {
    Scheduler.Worker worker;
    try {
      worker = scheduler.createWorker();
    } catch (RejectedExecutionException e) {
      Operators.error(downstream, e);
      return;
    }
    source.subscribe(new Hop<>(downstream, worker, prefetch));
  }

  /// Whoever takes an element from the queue, under the lock, owns it. No signal is sent under it.
  private static final class Hop<T> implements CoreSubscriber<T>, Subscription, Runnable {
    private final CoreSubscriber<? super T> downstream;
    private final Scheduler.Worker worker;
    private final int prefetch;
    private final Queue<T> queue = new ArrayDeque<>();
    private volatile Subscription upstream = Operators.emptySubscription();
    private @Nullable Throwable error;
    private long demand;
    private int consumed;
    private boolean sourceDone;
    private boolean scheduled;
    private boolean running;
    private boolean ended;

    Hop(CoreSubscriber<? super T> downstream, Scheduler.Worker worker, int prefetch) {
      this.downstream = downstream;
      this.worker = worker;
      this.prefetch = prefetch;
    }

    @Override
    public Context currentContext() {
      return downstream.currentContext();
    }

    @Override
    public void onSubscribe(Subscription subscription) {
      upstream = subscription;
      downstream.onSubscribe(this);
      subscription.request(prefetch);
    }

    @Override
    public void onNext(T element) {
      boolean queued;
      synchronized (this) {
        queued = !ended && queue.add(element);
      }
      if (queued) {
        wake();
      } else {
        discard(element);
      }
    }

    @Override
    public void onError(Throwable failure) {
      synchronized (this) {
        error = failure;
      }
      onComplete();
    }

    @Override
    public void onComplete() {
      synchronized (this) {
        sourceDone = true;
      }
      wake();
    }

    @Override
    public void request(long count) {
      if (Operators.validate(count)) {
        synchronized (this) {
          demand = Operators.addCap(demand, count);
        }
        wake();
      }
    }

    @Override
    public void cancel() {
      abandon();
    }

    /// Returns false if it had ended already.
    private boolean abandon() {
      boolean idle;
      synchronized (this) {
        if (ended) {
          return false;
        }
        ended = true;
        idle = !running;
      }
      upstream.cancel();
      // Nobody else touches the queue once it has ended.
      queue.forEach(this::discard);
      queue.clear();
      // Disposing would interrupt a running callback, so the task then does it.
      if (idle) {
        worker.dispose();
      }
      return true;
    }

    private void discard(T element) {
      Operators.onDiscard(element, currentContext());
      Operators.onDiscard(element, CLOSING);
    }

    private boolean hasSignal() {
      return !ended && (queue.isEmpty() ? sourceDone : demand > 0);
    }

    private void wake() {
      synchronized (this) {
        if (scheduled || !hasSignal()) {
          return;
        }
        scheduled = true;
      }
      try {
        worker.schedule(this);
      } catch (RejectedExecutionException e) {
        Throwable unsignalled;
        synchronized (this) {
          unsignalled = error;
        }
        if (abandon()) {
          downstream.onError(
              Operators.onRejectedExecution(e, null, unsignalled, null, currentContext()));
        }
      }
    }

    @Override
    public void run() {
      try {
        drain();
      } catch (Throwable thrown) {
        // Reactor's operators rethrow fatal errors, which would leave the subscriber waiting.
        try {
          if (!abandon()) {
            throw thrown;
          }
          downstream.onError(thrown);
        } finally {
          worker.dispose();
        }
      }
    }

    private void drain() {
      boolean finished;
      while (true) {
        T next;
        Throwable failure;
        synchronized (this) {
          running = hasSignal();
          if (!running) {
            scheduled = false;
            finished = ended;
            break;
          }
          next = queue.poll();
          failure = error;
          if (next == null) {
            ended = true;
          } else {
            demand--;
          }
        }
        if (next != null) {
          deliver(next);
        } else if (failure != null) {
          downstream.onError(failure);
        } else {
          downstream.onComplete();
        }
      }
      if (finished) {
        worker.dispose();
      }
    }

    private void deliver(T element) {
      downstream.onNext(element);
      if (++consumed == prefetch - prefetch / 4) {
        int refill = consumed;
        consumed = 0;
        upstream.request(refill);
      }
    }
  }
}
