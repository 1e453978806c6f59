package io.tensorrelay.reactive.service.server;

import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.tensor.DeviceOrder;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.SequencedSet;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/// The calls of one route: those that run, up to its limit, and those that wait. For the loop, but
/// its counts can be read from any thread.
public final class RouteQueue {
  /// A call.
  interface Waiting {
    /// Returns whether it has taken a place, which it gives up with [#release()].
    boolean start();
  }

  private final ServerSettings.Served route;
  private final Handler handler;
  private final SequencedSet<Waiting> waiting = new LinkedHashSet<>();
  private final AtomicInteger running = new AtomicInteger();
  private volatile int queued;
  private boolean starting;

  RouteQueue(ServerSettings.Served route, List<ServerInterceptor> interceptors) {
    Handler chain = route.handler();
    for (ServerInterceptor interceptor : interceptors.reversed()) {
      Handler next = chain;
      chain = call -> interceptor.intercept(call, next);
    }
    this.route = route;
    this.handler = chain;
  }

  public int running() {
    return running.get();
  }

  public int queued() {
    return queued;
  }

  /// Within the interceptors.
  Handler handler() {
    return handler;
  }

  @Nullable DeviceOrder order() {
    return route.order();
  }

  /// Why it takes no call now, or null.
  @Nullable String whyFull() {
    return running() < route.maxCalls() || waiting.size() < route.queue()
        ? null
        : "it has its limit of "
            + route.maxCalls()
            + " running calls and "
            + route.queue()
            + " queued ones";
  }

  void add(Waiting call) {
    waiting.add(call);
    startWaiting();
  }

  void remove(Waiting call) {
    waiting.remove(call);
    queued = waiting.size();
  }

  void release() {
    running.decrementAndGet();
    startWaiting();
  }

  /// In a loop and not by recursion, since a call can end as it starts.
  private void startWaiting() {
    if (starting) {
      return;
    }
    starting = true;
    try {
      while (running() < route.maxCalls() && !waiting.isEmpty()) {
        running.incrementAndGet();
        if (!waiting.removeFirst().start()) {
          running.decrementAndGet();
        }
      }
    } finally {
      starting = false;
      queued = waiting.size();
    }
  }
}
