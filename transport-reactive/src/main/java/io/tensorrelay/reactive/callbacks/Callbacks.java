package io.tensorrelay.reactive.callbacks;

import io.tensorrelay.internal.ThreadHop;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.loop.Workers;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;

/// What `callbacksOn` does. Every signal of the relay's publishers, and the start of every handler,
/// runs as a task on the scheduler. One subscriber's signals stay in order, and demand is
/// unchanged. A cancel interrupts a handler that is still starting, once, and never a signal.
public final class Callbacks implements Hop {
  private final LosslessScheduler scheduler;

  private Callbacks(Scheduler scheduler) {
    this.scheduler = new LosslessScheduler(scheduler);
  }

  public static Hop on(@Nullable Scheduler scheduler) {
    return scheduler == null ? Hop.NONE : new Callbacks(scheduler);
  }

  @Override
  public <T> Flux<T> apply(Flux<T> source, int capacity) {
    return ThreadHop.onDemand(source, scheduler, capacity);
  }

  @Override
  public <T> Mono<T> apply(Mono<T> source) {
    return ThreadHop.onDemand(source, scheduler);
  }

  /// A task, and no `subscribeOn`, which would keep a worker that counts as load on its thread for
  /// as long as the handler waits.
  @Override
  public Disposable run(Runnable task) {
    return scheduler.schedule(task);
  }

  /// If the scheduler has been disposed, runs what it has dropped. Call it about once a second.
  public void rescue() {
    scheduler.rescue(Workers.THREADS);
  }
}
