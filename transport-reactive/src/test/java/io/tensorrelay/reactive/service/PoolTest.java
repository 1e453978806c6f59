package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;
import static io.tensorrelay.reactive.service.Statuses.assertFails;
import static io.tensorrelay.reactive.service.Statuses.count;
import static io.tensorrelay.reactive.service.Statuses.number;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.service.client.Resolver;
import io.tensorrelay.reactive.testing.TestServers;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.test.StepVerifier;

/// A pool of servers that come and go.
class PoolTest {
  private final TestServers servers = new TestServers();
  private final TensorClient client = servers.client();
  private final List<String> started = new CopyOnWriteArrayList<>();
  private final Sinks.Empty<Void> finish = Sinks.empty();

  @AfterEach
  void nothingLeaks() {
    servers.close();
  }

  /// `who` answers with its id, and `slow` echoes when it is told to.
  private TensorServer start(String id, int maxCalls, int queue) {
    Handler slow =
        call ->
            finish
                .asMono()
                .thenMany(call.requests().map(request -> request.with("by", id)))
                .doFirst(() -> started.add(id));
    return servers.start(
        id,
        builder ->
            builder
                .route("who", _ -> Mono.just(Message.of("by", id)))
                .route("slow", Route.of(slow).maxCalls(maxCalls).queue(queue)));
  }

  private void start(String... ids) {
    Stream.of(ids).forEach(id -> start(id, 100, 0));
  }

  private Mono<String> by(ClientCall call) {
    return call.call(EMPTY).map(reply -> reply.string("by"));
  }

  private Mono<String> who() {
    return by(client.route("who"));
  }

  private CompletableFuture<String> slow() {
    return by(client.route("slow")).toFuture();
  }

  @Test
  void aCallGoesToTheServerWithTheFewestAndTiesGoRound() {
    start("a", "b", "c");

    assertThat(who().repeat(5).collectList().block())
        .containsExactlyInAnyOrder("a", "a", "b", "b", "c", "c");
    List<CompletableFuture<String>> open = List.of(slow(), slow());
    assertThat(who().repeat(5).distinct().collectList().block())
        .hasSize(1)
        .doesNotContainAnyElementsOf(started);
    finish.tryEmitEmpty();
    open.forEach(CompletableFuture::join);
  }

  @Test
  void aKeyMovesOnlyIfItsServerLeavesOrANewOneTakesIt() {
    start("a", "b", "c");
    Supplier<List<String>> homes =
        () ->
            Flux.range(0, 300)
                .concatMap(key -> by(client.route("who").affinity("user-" + key)))
                .collectList()
                .block();
    List<String> before = homes.get();
    assertThat(Stream.of("a", "b", "c").map(id -> Collections.frequency(before, id)))
        .allMatch(count -> count > 70);

    servers.kill("a");
    start("d");

    List<String> after = homes.get();
    assertThat(IntStream.range(0, 300).filter(key -> !before.get(key).equals(after.get(key))))
        .isNotEmpty()
        .allMatch(key -> before.get(key).equals("a") || after.get(key).equals("d"));
  }

  @Test
  void aRefusedCallMovesOnWithRequestsThatCanBeReadOnlyOnce() {
    start("a", 1, 0);
    start("b", 1, 0);
    ClientCall sticky = client.route("slow").affinity("k");
    CompletableFuture<String> first = by(sticky).toFuture();
    Sinks.Many<Message> requests = Sinks.many().unicast().onBackpressureBuffer();
    count(3).subscribe(requests::tryEmitNext, null, requests::tryEmitComplete);

    CompletableFuture<List<Message>> second =
        sticky.stream(requests.asFlux()).collectList().toFuture();
    assertFails(by(sticky), Status.RESOURCE_EXHAUSTED, "route 'slow' is full");
    finish.tryEmitEmpty();

    assertThat(second.join())
        .noneMatch(reply -> reply.string("by").equals(first.join()))
        .map(number())
        .containsExactly(0, 1, 2);
    assertThat(started).containsExactlyInAnyOrder("a", "b");
  }

  @Test
  void aCallThatAKilledServerMayHaveSeenFailsAndRunsNowhereElse() {
    start("a");
    CompletableFuture<String> running = slow();
    servers.pause("a");
    CompletableFuture<String> written = slow();
    start("b");

    servers.kill("a");

    assertFails(Mono.fromFuture(running), Status.UNAVAILABLE, "lost server 'a'");
    assertFails(Mono.fromFuture(written), Status.UNAVAILABLE, "lost server 'a'");
    assertThat(started).doesNotContain("b");
    assertThat(who().block()).isEqualTo("b");
  }

  @Test
  void aDrainFinishesWhatRunsAndSendsElsewhereWhatIsQueuedOrCrossesIt() {
    start("a", 1, 1);
    CompletableFuture<String> running = slow();
    CompletableFuture<String> queued = slow();
    servers.pause("a");
    CompletableFuture<Void> drained = servers.drain("a").toFuture();
    CompletableFuture<String> crossing = slow();
    start("b");
    servers.resume("a");

    assertThat(who().block()).isEqualTo("b");
    assertThat(drained).isNotDone();
    finish.tryEmitEmpty();

    assertThat(Stream.of(running, queued, crossing).map(CompletableFuture::join))
        .containsExactly("a", "b", "b");
    assertThat(started).containsExactly("a", "b", "b");
    assertThat(drained).isCompleted();
  }

  @Test
  void aCallThatCrossesAnIdleServersGoodbyeGoesElsewhere() {
    start("a");
    who().block();
    servers.pause("a");
    var _ = servers.drain("a");
    CompletableFuture<String> crossing = who().toFuture();
    start("b");

    servers.resume("a");

    assertThat(crossing.join()).isEqualTo("b");
  }

  @Test
  void aDrainEndsAtItsDeadline() {
    TensorServer server = start("a", 1, 0);
    CompletableFuture<String> endless = slow();

    StepVerifier.withVirtualTime(
            () -> Mono.when(server.drain(Duration.ofHours(1)), server.drain(Duration.ofSeconds(5))))
        .expectSubscription()
        .expectNoEvent(Duration.ofSeconds(5))
        .verifyComplete();

    assertFails(
        Mono.fromFuture(endless), Status.UNAVAILABLE, "has stopped before the call had finished");
    assertThat(finish.currentSubscriberCount()).isZero();
  }

  @Test
  void withoutAReadyServerACallFailsAtOnceUnlessItWaits() {
    assertFails(who(), Status.UNAVAILABLE, "no address");
    TensorServer server = start("a", 1, 0);
    server.setReady(false);
    start("b");
    servers.kill("b");

    assertFails(who(), Status.UNAVAILABLE, "a:0: it is not ready; b:0: nothing listens there");
    assertThat(client.health().block())
        .containsExactly(
            new Health("a:0", "a", "it is not ready"),
            new Health("b:0", "", "nothing listens there"));
    StepVerifier.create(by(client.route("who").waitForReady()))
        .then(() -> server.setReady(true))
        .expectNext("a")
        .verifyComplete();
  }

  @Test
  void closingAClientLetsItsCallsFinishUntilTheDeadline() {
    start("a");
    CompletableFuture<String> running = slow();
    CompletableFuture<Message> endless = client.route("slow").call(Flux.never()).toFuture();

    StepVerifier.withVirtualTime(() -> client.closeGracefully(Duration.ofSeconds(5)))
        .then(() -> assertFails(who(), Status.UNAVAILABLE, "the client is closed"))
        .then(finish::tryEmitEmpty)
        .expectNoEvent(Duration.ofSeconds(5))
        .verifyComplete();

    assertThat(running.join()).isEqualTo("a");
    assertFails(Mono.fromFuture(endless), Status.CANCELLED, "the client was closed");
    assertFails(who(), Status.UNAVAILABLE, "the client is closed");
  }

  @Test
  void aNameIsResolvedAgainAndKeepsItsAnswerWhileThatFails() {
    InetSocketAddress name = InetSocketAddress.createUnresolved("workers", 7700);
    List<InetSocketAddress> one =
        List.of(new InetSocketAddress(InetAddress.getLoopbackAddress(), 1));
    List<InetSocketAddress> two =
        List.of(new InetSocketAddress(InetAddress.getLoopbackAddress(), 2));
    Mono<List<InetSocketAddress>> failure = Mono.error(new UnknownHostException());
    Iterator<Mono<List<InetSocketAddress>>> answers =
        List.of(failure, Mono.just(one), failure, Mono.just(two)).iterator();

    StepVerifier.withVirtualTime(() ->
            Resolver.follow(Flux.just(List.of(name)), _ -> answers.next())
                .map(Resolver.Resolved::servers))
        .expectNext(List.of())
        .expectNoEvent(Duration.ofSeconds(1))
        .expectNext(one)
        .expectNoEvent(Duration.ofSeconds(5))
        .expectNext(one)
        .expectNoEvent(Duration.ofSeconds(5))
        .expectNext(two)
        .thenCancel()
        .verify();
  }
}
