package io.tensorrelay.internal;

import io.tensorrelay.Discards;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.RejectedExecutionException;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxOperator;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Operators;
import reactor.core.scheduler.Scheduler;
import reactor.util.concurrent.Queues;
import reactor.util.context.Context;

/// Moves signals to a scheduler. Each element is delivered or discarded, and never both.
public final class ThreadHop<T> extends FluxOperator<T, T> {
  /// Closing as a hook does logs a failure, and goes on to the next element.
  private static final Context CLOSING =
      Operators.enableOnDiscard(Context.empty(), Discards::closeElement);

  private final Scheduler scheduler;
  private final int capacity;
  private final Mode mode;

  private enum Mode {
    PREFETCH,
    ON_DEMAND,
    ONE_ON_DEMAND
  }

  private ThreadHop(Flux<T> source, Scheduler scheduler, int capacity, Mode mode) {
    super(source);
    this.scheduler = scheduler;
    this.capacity = capacity;
    this.mode = mode;
  }

  /// Keeps asking the source for `prefetch` elements, whatever the subscriber has requested, and
  /// signals on one worker.
  public static <T> Flux<T> prefetching(Flux<T> source, Scheduler scheduler, int prefetch) {
    return new ThreadHop<>(source, scheduler, prefetch, Mode.PREFETCH);
  }

  /// Asks the source only for what the subscriber has requested, and stops while `capacity`
  /// elements wait. The source must take requests from several threads at once.
  ///
  /// It holds no worker while it waits. Those would count as load on `boundedElastic`'s threads,
  /// which would then queue a signal behind the very callback that blocks for it.
  public static <T> Flux<T> onDemand(Flux<T> source, Scheduler scheduler, int capacity) {
    return new ThreadHop<>(source, scheduler, capacity, Mode.ON_DEMAND);
  }

  /// The same for one value, which comes in one task with the completion.
  public static <T> Mono<T> onDemand(Mono<T> source, Scheduler scheduler) {
    return Mono.fromDirect(
        new ThreadHop<>(source.flux(), scheduler, Queues.SMALL_BUFFER_SIZE, Mode.ONE_ON_DEMAND));
  }

  @Override
  public void subscribe(CoreSubscriber<? super T> downstream) {
    Scheduler.Worker kept;
    try {
      kept = mode == Mode.PREFETCH ? scheduler.createWorker() : null;
    } catch (RejectedExecutionException e) {
      Operators.error(downstream, e);
      return;
    }
    source.subscribe(new Hop<>(downstream, scheduler, kept, capacity, mode));
  }

  /// Whoever takes an element from the queue, under the lock, owns it. No signal is sent under it.
  private static final class Hop<T> implements CoreSubscriber<T>, Subscription, Runnable {
    private final CoreSubscriber<? super T> downstream;
    private final Scheduler scheduler;

    /// The worker for all tasks. Without it each takes a new one, and there are never two tasks.
    private final Scheduler.@Nullable Worker kept;

    /// Disposes of each worker once. On virtual threads, a second time drops other workers' tasks.
    private final Disposable.Swap held = Disposables.swap();

    private final int refill;
    private final Mode mode;
    private final Queue<T> queue = new ArrayDeque<>();
    private volatile Subscription upstream = Operators.emptySubscription();
    private @Nullable Throwable error;
    private long demand;

    /// The source is asked for the lesser of these: demand not yet passed on, and free places.
    private long unasked;

    private long room;
    private int consumed;
    private boolean sourceDone;
    private boolean scheduled;
    private boolean running;
    private boolean ended;

    Hop(
        CoreSubscriber<? super T> downstream,
        Scheduler scheduler,
        Scheduler.@Nullable Worker kept,
        int capacity,
        Mode mode) {
      this.downstream = downstream;
      this.scheduler = scheduler;
      this.kept = kept;
      held.replace(kept);
      this.mode = mode;
      this.refill = capacity - capacity / 4;
      this.unasked = mode == Mode.PREFETCH ? Long.MAX_VALUE : 0;
      this.room = capacity;
    }

    @Override
    public Context currentContext() {
      return downstream.currentContext();
    }

    @Override
    public void onSubscribe(Subscription subscription) {
      upstream = subscription;
      downstream.onSubscribe(this);
      ask(0);
    }

    @Override
    public void onNext(T element) {
      boolean queued;
      synchronized (this) {
        queued = !ended && queue.add(element);
        sourceDone |= mode == Mode.ONE_ON_DEMAND;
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
          unasked = Operators.addCap(unasked, count);
        }
        if (mode != Mode.PREFETCH) {
          ask(0);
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
        held.dispose();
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
        Scheduler.Worker worker = kept;
        if (worker == null) {
          worker = scheduler.createWorker();
          held.replace(worker);
        }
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
          held.dispose();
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
            if (mode != Mode.PREFETCH) {
              // Before the next task can be scheduled, which should find this thread free.
              held.update(null);
            }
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
        held.dispose();
      }
    }

    private void deliver(T element) {
      downstream.onNext(element);
      if (++consumed == refill) {
        consumed = 0;
        ask(refill);
      }
    }

    private void ask(int freed) {
      long count;
      synchronized (this) {
        room += freed;
        count = Math.min(unasked, room);
        room -= count;
        unasked -= count;
      }
      if (count > 0) {
        upstream.request(count);
      }
    }
  }
}
