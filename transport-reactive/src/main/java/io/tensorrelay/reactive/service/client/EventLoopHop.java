package io.tensorrelay.reactive.service.client;

import io.netty.util.concurrent.EventExecutor;
import io.netty.util.internal.ThreadExecutorMap;
import io.tensorrelay.internal.ThreadHop;
import io.tensorrelay.reactive.engine.loop.LoopThread;
import java.util.concurrent.Executor;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.NonBlocking;
import reactor.core.scheduler.Schedulers;

/// Signals a subscriber on the event loop of Reactor Netty's that it last subscribed or requested
/// from, if there is one.
///
/// Reactor Netty writes each event of a response through a `concatWith`, which can lose a request
/// that races with an element from another thread. The response would then stall for good.
final class EventLoopHop implements Executor {
  private static final int AHEAD = 32;

  private volatile Executor target = Runnable::run;

  private EventLoopHop() {}

  static <T> Flux<T> apply(Flux<T> source) {
    return Flux.defer(() -> {
      EventLoopHop hop = new EventLoopHop();
      hop.follow();
      return ThreadHop.onDemand(source, Schedulers.fromExecutor(hop), AHEAD)
          .doOnRequest(_ -> hop.follow());
    });
  }

  private void follow() {
    // Any other Netty thread may be blocking for the very signal.
    if (Thread.currentThread() instanceof NonBlocking
        && !(Thread.currentThread() instanceof LoopThread)) {
      EventExecutor current = ThreadExecutorMap.currentExecutor();
      if (current != null) {
        target = current;
      }
    }
  }

  @Override
  public void execute(Runnable task) {
    target.execute(task);
  }
}
