package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;
import static io.tensorrelay.reactive.service.Statuses.assertFails;
import static io.tensorrelay.reactive.service.Statuses.number;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.testing.TestServers;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Limits, blocking handlers and batches.
class RouteTest {
  private final TestServers servers = new TestServers();
  private final TensorClient client = servers.client();
  private final ClientCall route = client.route("r");
  private final BlockingQueue<Object> events = new LinkedBlockingQueue<>();

  @AfterEach
  void nothingLeaks() {
    servers.close();
  }

  private void serve(Route served) {
    servers.start("a", builder -> builder.route("r", served));
  }

  private Mono<Integer> call(int n) {
    return route.call(Message.of("n", n)).map(number());
  }

  @Test
  void callsPastTheLimitWaitInOrderAndThosePastTheQueueAreRefused() {
    serve(
        Route.of(call ->
                call.requests()
                    .doOnNext(request -> events.add(request.intValue("n")))
                    .concatWith(Mono.never()))
            .maxCalls(1)
            .queue(2));
    List<Disposable> calls = IntStream.range(0, 3).mapToObj(n -> call(n).subscribe()).toList();

    assertFails(
        call(3), Status.RESOURCE_EXHAUSTED, "its limit of 1 running calls and 2 queued ones");
    calls.get(1).dispose();
    assertThat(events).containsExactly(0);
    calls.get(0).dispose();

    assertThat(events).containsExactly(0, 2);
    calls.get(2).dispose();
  }

  @Test
  void aPlaceIsFreeByTheTimeTheClientHasItsReply() {
    serve(Route.blocking(request -> request).maxCalls(1).queue(0));

    assertThat(Flux.range(0, 500).concatMap(this::call).count().block()).isEqualTo(500);
  }

  @Test
  void aHangUpInterruptsABlockingHandlerWhichKeepsItsPlaceUntilItReturns() throws Exception {
    Semaphore leave = new Semaphore(0);
    serve(
        Route.blocking(
                request -> {
                  events.add(Thread.currentThread().isVirtual());
                  try {
                    new Semaphore(request.intValue("n")).acquire();
                  } catch (InterruptedException e) {
                    events.add(ServerCall.current().isCancelled());
                    leave.acquireUninterruptibly();
                  }
                  return request;
                })
            .maxCalls(1)
            .queue(1));
    Disposable first = call(0).subscribe();
    assertThat(events.take()).isEqualTo(true);

    first.dispose();
    assertThat(events.take()).isEqualTo(true);
    CompletableFuture<Integer> second = call(1).toFuture();
    assertFails(call(2), Status.RESOURCE_EXHAUSTED, "full");
    leave.release();

    assertThat(second.join()).isOne();
  }

  @Test
  void aBlockingStreamRunsAtItsClientsPaceAndHearsTheHangUp() throws Exception {
    serve(
        Route.blockingStream((call, replies) -> {
          int n = 0;
          try {
            for (; n < 1000; n++) {
              replies.accept(Message.of("x", call.allocate(DType.UINT8, Shape.of(8))).with("n", n));
            }
          } finally {
            events.add(n);
          }
        }));

    StepVerifier.create(route.stream(EMPTY).map(number()), 3)
        .expectNext(0, 1, 2)
        .thenCancel()
        .verify();

    assertThat((int) events.take()).isBetween(3, 4);
  }

  @Test
  void aBlockingHandlersCallsInheritItsDeadlineAndTrace() {
    servers.start(
        "a",
        builder ->
            builder
                .route("r", Route.blocking(request -> client.route("inner").call(request).block()))
                .route(
                    "inner",
                    call ->
                        Mono.just(
                            Message.of("left", call.timeLeft().orElseThrow().toMinutes())
                                .with("trace", call.headers().get("traceparent")))));

    assertThat(
            route
                .deadline(Duration.ofHours(1))
                .header("traceparent", "t")
                .call(EMPTY)
                .block()
                .preview())
        .isEqualTo("{left=59, trace=t}");
  }

  private Route batched(int size, Duration delay, Route.Blocking<List<Message>> function) {
    return Route.batched(
        size,
        delay,
        requests -> {
          events.add(requests.stream().map(number()).toList());
          return function.apply(requests);
        });
  }

  @Test
  void aBatchGoesWhenItIsFullOrItsOldestCallHasWaited() {
    serve(batched(3, Duration.ofHours(1), requests -> requests));

    StepVerifier.withVirtualTime(() -> Flux.range(0, 4).flatMapSequential(this::call))
        .expectNext(0, 1, 2)
        .expectNoEvent(Duration.ofHours(1))
        .expectNext(3)
        .verifyComplete();

    assertThat(events).containsExactly(List.of(0, 1, 2), List.of(3));
  }

  @Test
  void aBadRequestFailsAlone() {
    serve(
        batched(
            3,
            Duration.ofHours(1),
            requests -> {
              if (requests.stream().anyMatch(request -> request.intValue("n") == 1)) {
                throw Status.INVALID_ARGUMENT.error("not 1");
              }
              return requests;
            }));

    assertThat(
            Flux.range(0, 3)
                .flatMapSequential(n ->
                    call(n).map(Object::toString).onErrorResume(e -> Mono.just(e.getMessage())))
                .collectList()
                .block())
        .containsExactly("0", "INVALID_ARGUMENT: not 1", "2");
  }

  @Test
  void aCancelLeavesAWaitingBatchAndDoesNotDisturbARunningOne() throws Exception {
    Semaphore finish = new Semaphore(0);
    serve(
        batched(
            2,
            Duration.ofHours(1),
            requests -> {
              finish.acquire();
              return requests.stream()
                  .map(request -> request.with("x", client.allocate(DType.UINT8, Shape.of(8))))
                  .toList();
            }));
    call(0).subscribe().dispose();
    Disposable leaving = call(1).subscribe();
    CompletableFuture<Integer> staying = call(2).toFuture();
    assertThat(events.take()).isEqualTo(List.of(1, 2));

    leaving.dispose();
    finish.release();

    assertThat(staying.join()).isEqualTo(2);
    assertThat(events).isEmpty();
  }

  @Test
  void aBatchThatEveryCallerHasLeftIsInterrupted() throws Exception {
    serve(
        batched(
            1,
            Duration.ZERO,
            requests -> {
              new Semaphore(requests.getFirst().intValue("n")).acquire();
              return requests;
            }));
    Disposable stuck = call(0).subscribe();
    events.take();

    stuck.dispose();

    assertThat(call(1).block()).isOne();
  }
}
