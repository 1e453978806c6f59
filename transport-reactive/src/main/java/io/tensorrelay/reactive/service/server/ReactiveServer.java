package io.tensorrelay.reactive.service.server;

import io.tensorrelay.RelayStats;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.reactive.engine.Closing;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.stream.CallStream;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.ServerState;
import io.tensorrelay.reactive.service.CallAttributes;
import io.tensorrelay.reactive.service.CallObservers;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorServer;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// A server, whatever brings it its links: it gives calls to their routes, and drains. Its state is
/// the loop's.
public final class ReactiveServer implements TensorServer {
  /// For goodbyes, once no call is left.
  private static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private final ServerSettings settings;
  private final Engine engine;
  private final Loop loop;
  private final boolean threaded;
  private final Map<String, RouteQueue> routes = new HashMap<>();
  private final Set<Link> links = new HashSet<>();
  private final Set<IncomingCall> calls = new LinkedHashSet<>();
  private final CallObservers observers = new CallObservers();
  private final Sinks.Empty<Void> draining = Sinks.empty();
  private final Timer drainTimer = Timer.of(this::stop);
  private final IncomingCall.Listener listener = new Listener();
  private volatile InetSocketAddress address;
  private ServerState state;
  private long drainDeadlineNs;

  /// Makes a server without links.
  ///
  /// @param threaded whether its loop has a thread of its own, which `close()` can wait for
  public ReactiveServer(ServerSettings settings, Engine engine, boolean ready, boolean threaded) {
    this.settings = settings;
    this.engine = engine;
    this.loop = engine.loop();
    this.threaded = threaded;
    this.address = settings.address();
    this.state = ready ? ServerState.SERVING : ServerState.NOT_READY;
    settings
        .routes()
        .forEach((name, route) -> routes.put(name, new RouteQueue(route, settings.interceptors())));
  }

  /// Starts the link to a client that is shown the pools of `memories`, and closes those with it.
  /// For the loop.
  public Link adopt(Connection connection, Memories memories) {
    Link link = engine.addCallLink(connection);
    Caller caller =
        new Caller(
            link.peer().identity().name(),
            memories,
            engine.allocationsFrom(memories),
            engine.device());
    links.add(link);
    link.streams()
        .acceptCalls(stream ->
            stream.attributes().subscribe(attributes -> onCall(stream, attributes, caller)));
    link.sendState(state);
    var _ = link.wentDown().subscribe(null, null, () -> links.remove(link));
    var _ = link.ended().subscribe(null, null, memories::closePools);
    return link;
  }

  public Map<String, RouteQueue> routes() {
    return Collections.unmodifiableMap(routes);
  }

  /// They hear of a route that does not exist as the empty one.
  public CallObservers observers() {
    return observers;
  }

  /// Completes, on the loop, when it begins to drain.
  public Mono<Void> draining() {
    return draining.asMono();
  }

  public void boundTo(InetSocketAddress bound) {
    address = bound;
  }

  private void onCall(CallStream stream, Map<String, String> attributes, Caller caller) {
    CallAttributes.Opening opening = CallAttributes.Opening.read(attributes);
    RouteQueue route = opening == null ? null : routes.get(opening.route());
    String name = opening == null || route == null ? "" : opening.route();
    String full = route == null ? null : route.whyFull();
    if (state != ServerState.SERVING) {
      refuse(
          stream,
          name,
          new Reason(
              Reason.Kind.CLOSED,
              state == ServerState.DRAINING ? "it is draining" : "it is not ready"),
          Status.UNAVAILABLE);
    } else if (opening == null) {
      answer(stream, Status.INTERNAL, "the call has no route, or a malformed timeout");
    } else if (route == null) {
      answer(
          stream,
          Status.UNIMPLEMENTED,
          engine.settings().self().label() + " has no route '" + opening.route() + "'");
    } else if (full != null) {
      refuse(stream, name, new Reason(Reason.Kind.BUSY, full), Status.RESOURCE_EXHAUSTED);
    } else {
      IncomingCall call =
          new IncomingCall(
              loop, stream, new CallHandle(stream, opening, caller, loop), route, listener);
      calls.add(call);
      call.enqueue();
    }
  }

  private void refuse(CallStream stream, String route, Reason reason, Status status) {
    stream.cancel(reason);
    observers.report(new CallResult(route, status, reason.text(), id(), Map.of(), Duration.ZERO));
  }

  private void answer(CallStream stream, Status status, String description) {
    stream.takeUp();
    stream.end(new CallAttributes.Ending(status, description, Map.of()).write());
    stream.stopReceiving("the call has ended");
    observers.report(
        new CallResult("", status, Limits.printable(description), id(), Map.of(), Duration.ZERO));
  }

  @Override
  public String id() {
    return engine.settings().self().name();
  }

  @Override
  public InetSocketAddress address() {
    return address;
  }

  @Override
  public void setReady(boolean ready) {
    loop.execute(() -> enter(ready ? ServerState.SERVING : ServerState.NOT_READY));
  }

  private void enter(ServerState next) {
    if (state != next && state != ServerState.DRAINING) {
      state = next;
      links.forEach(link -> link.sendState(next));
    }
  }

  @Override
  public Mono<Void> drain(Duration deadline) {
    return closed()
        .doFirst(() -> loop.execute(() -> beginDrain(Math.max(0, Timer.nanos(deadline)))));
  }

  private void beginDrain(long delayNs) {
    long nowNs = loop.readClock();
    if (state != ServerState.DRAINING || nowNs + delayNs - drainDeadlineNs < 0) {
      drainDeadlineNs = nowNs + delayNs;
      loop.schedule(drainTimer, delayNs);
    }
    enter(ServerState.DRAINING);
    draining.tryEmitEmpty();
    Reason reason = new Reason(Reason.Kind.CLOSED, "it is draining");
    List.copyOf(calls).forEach(call -> call.refuseIfQueued(reason, Status.UNAVAILABLE));
    closeIfDrained();
  }

  private void closeIfDrained() {
    if (state == ServerState.DRAINING && calls.isEmpty()) {
      stop();
    }
  }

  private void stop() {
    loop.cancel(drainTimer);
    List.copyOf(calls)
        .forEach(call ->
            call.cancel(
                Status.UNAVAILABLE,
                engine.settings().self().label() + " has stopped before the call had finished"));
    var _ = engine.close(LAST_WORDS);
  }

  @Override
  public Mono<Void> closed() {
    return engine.closed();
  }

  @Override
  public Mono<RelayStats> stats() {
    return engine.stats();
  }

  @Override
  public void close() {
    Closing.await(drain(settings.drainTimeout()), settings.drainTimeout(), threaded, this);
  }

  @Override
  public String toString() {
    return engine.settings().self().label() + " at " + Addresses.describe(address);
  }

  private final class Listener implements IncomingCall.Listener {
    @Override
    public void onEnded(CallHandle call, CallAttributes.Ending ending) {
      observers.report(
          new CallResult(
              call.route(),
              ending.status(),
              ending.description(),
              id(),
              ending.trailers(),
              call.elapsed()));
    }

    @Override
    public void onGone(IncomingCall call) {
      if (calls.remove(call)) {
        closeIfDrained();
      }
    }
  }
}
