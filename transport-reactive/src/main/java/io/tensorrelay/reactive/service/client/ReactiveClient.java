package io.tensorrelay.reactive.service.client;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.RelayStats;
import io.tensorrelay.internal.CallContext;
import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.internal.ClientSettings;
import io.tensorrelay.reactive.engine.Closing;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Libraries;
import io.tensorrelay.reactive.service.CallAttributes;
import io.tensorrelay.reactive.service.CallObservers;
import io.tensorrelay.reactive.service.Side;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/// The application's view of a client. It starts the engine on first use, and gives each call what
/// it inherits.
public final class ReactiveClient implements TensorClient {
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(5);
  private static final int HEADERS_KIB = 60;
  private static final String TRACE_PARENT = "traceparent";
  private static final List<String> TRACE_HEADERS = List.of(TRACE_PARENT, "tracestate");

  private final ClientSettings settings;
  private final Function<CallObservers, Calls> starter;
  private final boolean threaded;
  private final CallObservers observers = new CallObservers();
  private final CompletableFuture<Calls> started = new CompletableFuture<>();
  private final AtomicBoolean used = new AtomicBoolean();

  /// Makes a client that `starter` will start.
  ///
  /// @param threaded whether that may block, and gives a loop with a thread of its own
  public ReactiveClient(
      ClientSettings settings, Function<CallObservers, Calls> starter, boolean threaded) {
    this.settings = settings;
    this.starter = starter;
    this.threaded = threaded;
  }

  /// A client that dials sockets.
  public static TensorClient of(ClientSettings settings) {
    return new ReactiveClient(
        settings,
        observers -> {
          Node node = Side.CLIENT.startNode(settings.common());
          return new Calls(
              node.engine(),
              Dialler.of(node),
              Resolver.follow(settings.addresses(), Addresses::resolve),
              observers);
        },
        true);
  }

  public CallObservers observers() {
    return observers;
  }

  public String id() {
    return settings.common().identity().engineId();
  }

  @Override
  public ClientCall route(String name) {
    return settings.routes().apply(this::call, name);
  }

  private Flux<Message> call(CallSettings given, Publisher<Message> requests) {
    return EventLoopHop.apply(
        Flux.deferContextual(context -> {
          CallSettings call = inherit(given, context);
          CallAttributes.checkSize("headers", call.headers(), HEADERS_KIB);
          CompletableFuture<Calls> calls = start();
          return calls.state() == Future.State.SUCCESS
              ? calls.resultNow().call(call, requests)
              : callWhenStarted(call, requests);
        }));
  }

  /// Opening a GPU takes a while, which counts against the deadline.
  private Flux<Message> callWhenStarted(CallSettings call, Publisher<Message> requests) {
    long startNs = System.nanoTime();
    Duration timeout = call.timeout();
    Supplier<Duration> elapsed = () -> Duration.ofNanos(System.nanoTime() - startNs);
    AtomicBoolean decided = new AtomicBoolean();
    BiConsumer<Status, String> report =
        (status, description) -> {
          if (!decided.getAndSet(true)) {
            call.onEnd()
                .accept(
                    new CallResult(call.route(), status, description, "", Map.of(), elapsed.get()));
          }
        };
    Mono<Calls> late =
        Mono.error(
            () -> Status.DEADLINE_EXCEEDED.error("the client has not started before the deadline"));
    return (timeout == null ? calls() : calls().timeout(timeout, late))
        .doOnNext(_ -> decided.set(true))
        .doOnError(StatusException.class, e -> report.accept(e.status(), e.description()))
        .doOnCancel(() -> report.accept(Status.CANCELLED, "its subscriber has cancelled"))
        .flatMapMany(calls ->
            calls.call(
                timeout == null ? call : call.within(timeout.minus(elapsed.get())), requests));
  }

  /// Adds the deadline of the handler that makes the call, and the trace of that or of the
  /// `Context`.
  private static CallSettings inherit(CallSettings given, ContextView context) {
    ServerCall parent = CallContext.find(context);
    CallSettings call = parent == null ? given : parent.timeLeft().map(given::within).orElse(given);
    if (!call.headers().containsKey(TRACE_PARENT)) {
      for (String name : TRACE_HEADERS) {
        Object value =
            context.hasKey(TRACE_PARENT) || parent == null
                ? context.getOrDefault(name, null)
                : parent.headers().get(name);
        call = value instanceof String text ? call.withHeader(name, text) : call;
      }
    }
    return call;
  }

  private CompletableFuture<Calls> start() {
    if (!used.get() && !used.getAndSet(true)) {
      (threaded ? Workers.THREADS : (Executor) Runnable::run)
          .execute(() -> {
            try {
              started.complete(starter.apply(observers));
            } catch (Throwable e) {
              started.completeExceptionally(Libraries.explain(e));
            }
          });
    }
    return started;
  }

  private Mono<Calls> calls() {
    return Mono.fromFuture(this::start, true);
  }

  /// Blocks while it starts.
  private Engine engine() {
    try {
      return start().join().engine();
    } catch (CompletionException e) {
      throw Exceptions.propagate(requireNonNull(e.getCause()));
    }
  }

  @Override
  public Device device() {
    return engine().device();
  }

  @Override
  public Tensor allocate(DType dtype, Shape shape, Device device) {
    return engine().allocations().allocate(TensorSpec.of(dtype, shape), device);
  }

  @Override
  public Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device) {
    return calls()
        .flatMap(calls -> calls.engine().allocations().allocateAsync(dtype, shape, device));
  }

  @Override
  public Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease) {
    return engine().allocations().wrap(deviceAddress, TensorSpec.of(dtype, shape), onRelease);
  }

  @Override
  public Mono<List<Health>> health() {
    return calls().flatMap(Calls::health);
  }

  @Override
  public Mono<RelayStats> stats() {
    return Mono.defer(() ->
        started.state() == Future.State.SUCCESS
            ? started.resultNow().engine().stats()
            : Mono.just(RelayStats.IDLE));
  }

  @Override
  public Mono<Void> closeGracefully(Duration deadline) {
    return Mono.defer(() -> {
      if (!used.getAndSet(true)) {
        started.completeExceptionally(Status.UNAVAILABLE.error("the client is closed"));
      }
      // As a future, so that a cancel leaves no engine running.
      CompletableFuture<Mono<Void>> closing =
          started.handle((calls, _) -> calls == null ? Mono.<Void>empty() : calls.close(deadline));
      return Mono.fromFuture(closing, true).flatMap(Function.identity());
    });
  }

  @Override
  public void close() {
    Closing.await(closeGracefully(CLOSE_TIMEOUT), CLOSE_TIMEOUT, threaded, this);
  }

  @Override
  public String toString() {
    return Side.CLIENT.identity(id()).label();
  }
}
