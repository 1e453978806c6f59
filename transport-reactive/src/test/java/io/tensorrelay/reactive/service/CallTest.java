package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;
import static io.tensorrelay.reactive.service.Statuses.assertFails;
import static io.tensorrelay.reactive.service.Statuses.count;
import static io.tensorrelay.reactive.service.Statuses.is;
import static io.tensorrelay.reactive.service.Statuses.number;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.tensorrelay.Message;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.metrics.ServiceMeters;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.testing.TestServers;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import reactor.core.Disposable;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;
import reactor.test.publisher.TestPublisher;
import reactor.util.context.Context;

/// One call: its messages, its status and its ends.
class CallTest {
  private final TestServers servers = new TestServers();
  private final TensorClient client = servers.client();
  private final List<CallResult> results = new CopyOnWriteArrayList<>();

  @AfterEach
  void nothingLeaks() {
    servers.close();
  }

  private ClientCall serve(Handler handler) {
    return serve(Route.of(handler));
  }

  private ClientCall serve(Route route) {
    servers.start("a", builder -> builder.route("r", route));
    return client.route("r").onEnd(results::add);
  }

  @Test
  void headersGoThereAndTrailersComeBack() {
    ClientCall route =
        serve(call -> {
          call.trailer("seen", call.headers().toString());
          return call.request();
        });

    assertThat(route.header("user", "ann").call(Message.of("n", 7)).block().intValue("n"))
        .isEqualTo(7);
    assertThat(results)
        .extracting(CallResult::status, CallResult::server, CallResult::trailers)
        .containsExactly(tuple(Status.OK, "a", Map.of("seen", "{user=ann}")));
    assertThatThrownBy(() -> route.header(":route", "other"))
        .isInstanceOf(IllegalArgumentException.class);
    StepVerifier.create(route.header("big", "x".repeat(70_000)).call(EMPTY))
        .verifyErrorMatches(e -> e.getMessage().contains("over the limit of 60 KiB"));
  }

  @Test
  void bothDirectionsStreamAtTheirReceiversPace() {
    AtomicInteger made = new AtomicInteger();

    StepVerifier.create(
            serve(ServerCall::requests).stream(count(1000).doOnNext(_ -> made.incrementAndGet()))
                .map(number()),
            2)
        .expectNext(0, 1)
        .then(() -> assertThat(made).hasValueLessThan(6))
        .thenRequest(Long.MAX_VALUE)
        .expectNextSequence(IntStream.range(2, 1000).boxed().toList())
        .verifyComplete();
  }

  @Test
  void aStatusFollowsTheRepliesBeforeIt() {
    ClientCall route =
        serve(_ -> count(3).concatWith(Mono.error(Status.ABORTED.error("line\nbreak"))));

    StepVerifier.create(route.stream(EMPTY), 1)
        .expectNextCount(1)
        .thenRequest(2)
        .expectNextCount(2)
        .verifyErrorSatisfies(is(Status.ABORTED, "line?break"));
  }

  static Stream<Arguments> failures() {
    return Stream.of(
        Arguments.of(
            new IllegalStateException("secret"),
            "UNKNOWN: the handler failed with IllegalStateException"),
        Arguments.of(
            new NoClassDefFoundError("secret"),
            "UNKNOWN: the handler failed with NoClassDefFoundError"),
        Arguments.of(
            new OutOfMemoryError("secret"), "RESOURCE_EXHAUSTED: the handler ran out of memory"));
  }

  @ParameterizedTest
  @MethodSource("failures")
  void anUnexpectedErrorIsLoggedAndOnlyNamed(Throwable error, String heard) {
    Route.Blocking<Message> failing =
        _ -> {
          if (error instanceof Error fatal) {
            throw fatal;
          }
          throw (Exception) error;
        };
    servers.start(
        "a",
        builder ->
            builder
                .route("signalled", _ -> Mono.error(error))
                .route("blocking", Route.blocking(failing))
                .route(
                    "late",
                    call ->
                        call.request()
                            .map(_ -> {
                              throw Exceptions.propagate(error);
                            }))
                .route(
                    "reactive",
                    _ -> {
                      throw Exceptions.propagate(error);
                    }));
    for (String route : List.of("signalled", "blocking", "late", "reactive")) {
      try (Logs logs = new Logs()) {
        StepVerifier.create(client.route(route).call(EMPTY)).verifyErrorMessage(heard);
        assertThat(logs.text())
            .contains("The handler of route '" + route + "' failed", "secret", "\tat ");
      }
    }
  }

  @Test
  void aBadRequestIsTheClientsFault() {
    ClientCall route =
        serve(Route.unary(request -> Mono.just(Message.of("n", request.intValue("n")))));

    assertFails(route.call(EMPTY), Status.INVALID_ARGUMENT, "no value 'n'");
    assertFails(route.call(count(2)), Status.INVALID_ARGUMENT, "takes one request, and got more");
    assertFails(route.call(count(0)), Status.INVALID_ARGUMENT, "takes one request, and got none");
    assertFails(
        client.route("other").call(EMPTY), Status.UNIMPLEMENTED, "server 'a' has no route 'other'");
  }

  @Test
  void callTakesExactlyOneReply() {
    ClientCall route =
        serve(call -> call.request().flatMapMany(request -> count(request.intValue("n"))));

    assertFails(route.call(Message.of("n", 0)), Status.INTERNAL, "sent none");
    assertFails(route.call(Message.of("n", 2)), Status.INTERNAL, "sent more");
  }

  @Test
  void aHangUpReachesAHandlerThatIsInTheMiddleOfItsReplies() {
    TestPublisher<Message> replies = TestPublisher.create();
    AtomicReference<ServerCall> seen = new AtomicReference<>();
    ClientCall route =
        serve(call -> {
          seen.set(call);
          return replies;
        });

    StepVerifier.create(route.stream(EMPTY))
        .then(() -> replies.next(EMPTY))
        .expectNextCount(1)
        .then(() -> assertThat(seen.get().isCancelled()).isFalse())
        .thenCancel()
        .verify();

    replies.assertCancelled();
    assertThat(seen.get().isCancelled()).isTrue();
    assertThat(results).extracting(CallResult::status).containsExactly(Status.CANCELLED);
  }

  @Test
  void aHandlerThatIsDoneStopsTheRequests() {
    TestPublisher<Message> requests = TestPublisher.create();

    StepVerifier.create(serve(call -> call.requests().take(1)).stream(requests))
        .then(() -> requests.next(EMPTY))
        .expectNextCount(1)
        .verifyComplete();

    requests.assertCancelled();
  }

  @Test
  void anErrorOfTheRequestsCancelsTheCallAndIsNoNormalEnd() {
    RuntimeException own = new PeerLostException("upstream", 0, Arrival.NO);
    AtomicBoolean completed = new AtomicBoolean();
    ClientCall route =
        serve(
            call -> call.requests().doOnComplete(() -> completed.set(true)).then(Mono.just(EMPTY)));

    StepVerifier.create(route.call(count(2).concatWith(Mono.error(own))))
        .verifyErrorMatches(own::equals);

    assertThat(completed).isFalse();
  }

  @Test
  void aDeadlineAndATraceReachTheCallsThatAHandlerMakes() {
    AtomicReference<ServerCall> inner = new AtomicReference<>();
    servers.start(
        "a",
        builder ->
            builder
                .route(
                    "outer",
                    _ ->
                        Mono.delay(Duration.ofSeconds(4))
                            .then(client.route("inner").deadline(Duration.ofHours(1)).call(EMPTY)))
                .route(
                    "inner",
                    call -> {
                      inner.set(call);
                      return Mono.never();
                    }));

    StepVerifier.withVirtualTime(() ->
            client
                .route("outer")
                .deadline(Duration.ofSeconds(10))
                .call(EMPTY)
                .contextWrite(Context.of("traceparent", "00-1-2-01", "tracestate", "k=v")))
        .expectSubscription()
        .expectNoEvent(Duration.ofSeconds(4))
        .then(() -> assertThat(inner.get().timeLeft()).contains(Duration.ofSeconds(6)))
        .expectNoEvent(Duration.ofSeconds(6))
        .verifyErrorSatisfies(is(Status.DEADLINE_EXCEEDED, "deadline"));

    assertThat(inner.get().isCancelled()).isTrue();
    assertThat(inner.get().headers())
        .isEqualTo(Map.of("traceparent", "00-1-2-01", "tracestate", "k=v"));
  }

  @Test
  void aDeadlineFiresThoughTheServerStandsStill() {
    ClientCall route = serve(ServerCall::requests);
    route.call(EMPTY).block();
    servers.pause("a");

    StepVerifier.withVirtualTime(() -> route.deadline(Duration.ofSeconds(1)).call(EMPTY))
        .thenAwait(Duration.ofSeconds(1))
        .verifyErrorSatisfies(is(Status.DEADLINE_EXCEEDED, "server 'a' has not started it"));
    assertFails(route.deadline(Duration.ZERO).call(EMPTY), Status.DEADLINE_EXCEEDED, "deadline");
  }

  @Test
  void aQuietCallHasNoDeadline() {
    ClientCall route =
        serve(Route.of(call -> Mono.delay(Duration.ofDays(1)).then(call.request())).maxCalls(1));
    Message large = Message.of("x", Tensor.zeros(DType.UINT8, Shape.of(100_000)));

    StepVerifier.withVirtualTime(() -> Flux.merge(route.call(large), route.call(large)))
        .thenAwait(Duration.ofDays(2))
        .expectNextCount(2)
        .verifyComplete();
  }

  @Test
  void aMessageOverEitherSidesLimitExhaustsItsResources() {
    Message large = Message.of("x", Tensor.zeros(DType.UINT8, Shape.of(2 << 20)));
    servers.start(
        "a",
        builder ->
            builder
                .maxMessageBytes(1 << 20)
                .route("echo", ServerCall::requests)
                .route("large", _ -> Mono.just(large)));

    assertFails(client.route("echo").call(large), Status.RESOURCE_EXHAUSTED, "maxMessageBytes");
    assertFails(
        servers.client(builder -> builder.maxMessageBytes(1 << 20)).route("large").call(EMPTY),
        Status.RESOURCE_EXHAUSTED,
        "maxMessageBytes");
  }

  @Test
  void aLongStringTravelsToo() {
    String prompt = "長".repeat(1 << 20);

    Message reply =
        serve(ServerCall::requests)
            .call(Message.of("prompt", prompt).with("ids", Tensor.of(new int[] {1})).with("t", 0.5))
            .block();

    assertThat(reply.attributes())
        .isEqualTo(Map.of("prompt", prompt, "t", "0.5", ":type:t", "float"));
    assertThat(reply.tensors()).extracting(Tensor::name).containsExactly("ids");
  }

  @Test
  void interceptorsRunInOrderOnBothSides() {
    ServerInterceptor guard =
        (call, next) ->
            call.headers().containsKey("path")
                ? next.handle(call)
                : Mono.error(Status.UNAUTHENTICATED.error("who?"));
    ServerInterceptor stamp =
        (call, next) ->
            Flux.from(next.handle(call))
                .map(reply -> reply.with("path", call.headers().get("path") + "3"));
    servers.start(
        "a", builder -> builder.intercept(guard).intercept(stamp).route("r", ServerCall::requests));
    TensorClient known =
        servers.client(builder ->
            builder
                .intercept((call, requests) -> call.header("path", "1").stream(requests))
                .intercept((call, requests) ->
                    call.header("path", call.headers().get("path") + "2").stream(
                        requests.map(request -> request.with("n", 5)))));

    assertFails(client.route("r").call(EMPTY), Status.UNAUTHENTICATED, "who?");
    assertThat(known.route("r").call(EMPTY).block().preview()).isEqualTo("{n=5, path=123}");
  }

  @Test
  void eachRouteHasMeters() {
    MeterRegistry registry = new SimpleMeterRegistry();
    TensorServer server =
        servers.start(
            "a",
            builder -> builder.route("r", Route.of(ServerCall::requests).maxCalls(1).queue(1)));
    try (var _ = ServiceMeters.bind(server, registry);
        var _ = ServiceMeters.bind(client, registry)) {
      client.route("r").call(EMPTY).block();
      assertFails(client.route("unknown").call(EMPTY), Status.UNIMPLEMENTED, "");
      Disposable two =
          Flux.range(0, 2).flatMap(_ -> client.route("r").stream(Flux.never())).subscribe();
      assertFails(client.route("r").call(EMPTY), Status.RESOURCE_EXHAUSTED, "");

      assertThat(
              registry
                  .get("tensorrelay.server.calls.running")
                  .tags("server", "a", "route", "r")
                  .gauge()
                  .value())
          .isOne();
      assertThat(registry.get("tensorrelay.server.calls.queued").gauge().value()).isOne();
      two.dispose();
      for (String side : List.of("server", "client")) {
        assertThat(
                Stream.of("OK", "RESOURCE_EXHAUSTED", "CANCELLED")
                    .map(status ->
                        registry
                            .get("tensorrelay." + side + ".calls")
                            .tags("route", "r", "status", status)
                            .timer()
                            .count()))
            .containsExactly(1L, 1L, 2L);
      }
      assertThat(registry.find("tensorrelay.server.calls").tag("route", "unknown").timers())
          .isEmpty();
    }
    assertThat(registry.getMeters()).isEmpty();
  }
}
