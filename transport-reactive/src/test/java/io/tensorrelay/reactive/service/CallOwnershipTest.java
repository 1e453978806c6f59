package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;
import static io.tensorrelay.reactive.service.Statuses.is;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Discards;
import io.tensorrelay.Message;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.testing.TestServers;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorPool;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// Plain values need no closing, and leased ones are closed for their users. Each test ends in a
/// leak check.
class CallOwnershipTest {
  private final TestServers servers = new TestServers();
  private final TensorClient client = servers.client();

  @BeforeEach
  void start() {
    servers.start(
        "a",
        builder ->
            builder
                .route("plain", ServerCall::requests)
                .route("leased", call -> call.usingRequests(Mono::just))
                .route(
                    "fail",
                    _ -> Mono.just(EMPTY).concatWith(Mono.error(Status.ABORTED.error("after one"))))
                .route("ignore", _ -> Mono.just(EMPTY))
                .route(
                    "pool",
                    call ->
                        Flux.range(0, 100)
                            .map(n ->
                                Message.of(
                                    "x", call.copyOf(DType.INT32, Shape.of(1), new int[] {n}))))
                .route(
                    "ready",
                    call ->
                        Flux.just(
                            leased(call, 8), leased(call, 8), leased(call, 8), leased(call, 8))));
  }

  @AfterEach
  void nothingLeaks() {
    servers.close();
  }

  private static Message leased(TensorPool pool, int bytes) {
    return Message.of("x", pool.copyOf(DType.UINT8, Shape.of(bytes), Numbered.bytes(1, bytes)));
  }

  private static int value(Message reply) {
    return reply.tensor("x").toIntArray()[0];
  }

  @Test
  void plainRepliesSurviveOperatorsThatKeepDropOrCloseThem() {
    Flux<Message> replies = client.route("pool").stream(EMPTY);
    Flux<Message> cached = replies.cache();

    assertThat(
            client.route("plain").stream(cached)
                .map(CallOwnershipTest::value)
                .collectList()
                .block())
        .hasSize(100)
        .endsWith(99);
    assertThat(cached.filter(reply -> value(reply) == 5).transform(Discards::close).count().block())
        .isOne();
    assertThat(cached.map(CallOwnershipTest::value).collectList().block())
        .isEqualTo(IntStream.range(0, 100).boxed().toList());
    assertThat(value(replies.publishOn(Schedulers.parallel()).share().blockFirst())).isZero();
    assertThat(replies.toIterable()).hasSize(100);
  }

  @ParameterizedTest
  @ValueSource(ints = {8, 100_000, 3_000_000})
  void aLeasedMessageIsClosedAfterItsFunctionWhateverItsSize(int bytes) {
    List<Tensor> seen = new ArrayList<>();
    servers.kill("a");
    servers.start(
        "a",
        builder ->
            builder.route(
                "leased",
                call ->
                    call.usingRequests(request ->
                        Mono.just(request).doOnNext(_ -> seen.add(request.tensor("x"))))));

    try (Message request = leased(client, bytes)) {
      byte[] back =
          client
              .route("leased")
              .using(
                  request,
                  reply -> {
                    seen.add(reply.tensor("x"));
                    return Mono.fromSupplier(() -> reply.bytes("x"));
                  })
              .blockLast();

      assertThat(back).isEqualTo(request.bytes("x"));
    }
    assertThat(seen).hasSize(2).allMatch(Tensor::isClosed);
  }

  @Test
  void aStatusWaitsForTheFunctionThatHasAReplyAndADeadlineDoesNot() {
    StepVerifier.withVirtualTime(
            () -> client.route("fail").using(EMPTY, _ -> Mono.delay(Duration.ofSeconds(1))))
        .thenAwait(Duration.ofSeconds(1))
        .expectNextCount(1)
        .verifyErrorSatisfies(is(Status.ABORTED, "after one"));
    StepVerifier.withVirtualTime(() ->
            client.route("pool").deadline(Duration.ofSeconds(1)).using(EMPTY, _ -> Mono.never()))
        .thenAwait(Duration.ofSeconds(1))
        .verifyErrorSatisfies(is(Status.DEADLINE_EXCEEDED, "deadline"));
  }

  @Test
  void anErrorOfTheFunctionEndsTheCall() {
    StepVerifier.create(
            client.route("pool").using(EMPTY, _ -> Mono.error(new IllegalStateException("own"))))
        .verifyErrorMessage("own");
  }

  @Test
  void requestsThatNoHandlerAskedForAreClosed() {
    servers.kill("a");

    StepVerifier.create(
            client.route("plain").stream(Flux.just(leased(client, 8), leased(client, 8))))
        .verifyErrorSatisfies(is(Status.UNAVAILABLE, ""));
  }

  @Test
  void aCancelClosesWhatEitherSideHolds() {
    StepVerifier.create(client.route("pool").using(EMPTY, _ -> Mono.never())).thenCancel().verify();
    StepVerifier.create(client.route("ready").stream(EMPTY), 1)
        .expectNextCount(1)
        .thenCancel()
        .verify();
    StepVerifier.create(
            client
                .route("leased")
                .using(
                    Flux.just(
                        leased(client, 8),
                        leased(client, 8),
                        leased(client, 8),
                        leased(client, 8),
                        leased(client, 8)),
                    _ -> Mono.just(1)),
            1)
        .expectNext(1)
        .thenCancel()
        .verify();
  }

  @Test
  void aRequestIsBorrowedFromItsSubscriptionAndNeedNotBeRead() {
    for (String route : List.of("plain", "ignore")) {
      servers.pause("a");
      Message request = leased(client, 8);
      CompletableFuture<Message> reply = client.route(route).call(request).toFuture();
      request.close();
      servers.resume("a");

      assertThat(reply.join().tensors()).hasSize(route.equals("plain") ? 1 : 0);
    }
  }

  @Test
  void aRequestThatIsOverwrittenAfterACancelNeverArrives() {
    List<Message> seen = new ArrayList<>();
    servers.kill("a");
    servers.start("a", builder -> builder.route("r", call -> call.requests().doOnNext(seen::add)));
    client.health().block();
    servers.pause("a");
    Tensor source = Tensor.of(new int[] {1});

    client.route("r").call(Message.of("x", source)).subscribe().dispose();
    source.copyFrom(new int[] {2});
    servers.resume("a");

    assertThat(seen).isEmpty();
  }
}
