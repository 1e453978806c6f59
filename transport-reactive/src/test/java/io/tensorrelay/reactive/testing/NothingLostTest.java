package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.ranks.Neighbours;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// What a sender was told has arrived is emitted, and nothing is emitted behind a gap.
class NothingLostTest {
  private static final String END = "end";

  private final List<Object> received = new CopyOnWriteArrayList<>();
  private final Queue<Runnable> callbacks = new ConcurrentLinkedQueue<>();
  private TestRelays relays = TestRelays.pair(builder -> builder.maxMessageBytes(1 << 20));

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void nothingIsEmittedBehindAnElementThatWasRefusedAsItCame() {
    Relay sender = relays.rank(0);
    Sinks.Many<Tensor> source = sendOnNamedStream();
    source.tryEmitNext(Numbered.tensor(sender, 0));

    relays.pause(1);
    source.tryEmitNext(Numbered.tensor(sender, 1, 2 << 20, Device.cpu()));
    source.tryEmitNext(Numbered.tensor(sender, 2));
    relays.pause(0);
    relays.resume(1);
    relays.resume(0);

    assertThat(received).containsExactly(0, PeerCancelledException.class);
  }

  @Test
  void aRefusedElementLeavesThoseAheadOfItAlone() {
    holdTheReceiversCallbacks();
    Sinks.Many<Tensor> source = sendOnNamedStream();

    source.tryEmitNext(Numbered.tensor(relays.rank(0), 0));
    source.tryEmitNext(Numbered.tensor(relays.rank(0), 1));
    source.tryEmitNext(Numbered.tensor(relays.rank(0), 2, 2 << 20, Device.cpu()));
    runCallbacks();

    assertThat(received).containsExactly(0, 1, PeerCancelledException.class);
  }

  @Test
  void aSendGoesOnWhenThePutsAheadOfItAreCancelled() {
    Relay sender = relays.rank(0);
    collect(relays.rank(1).receive().take(1));
    try (Tensor busy = Numbered.tensor(sender, 9);
        Lease _ = Tensors.lease(busy, true)) {
      Disposable blocked = Mono.when(sender.put(busy), sender.put(busy)).subscribe();

      StepVerifier.create(sender.send(Numbered.range(sender, 1)))
          .then(blocked::dispose)
          .expectNextCount(1)
          .verifyComplete();
    }
    assertThat(received).containsExactly(0, END);
  }

  @Test
  void cancellingASendLetsNothingPastAnElementThatWasWaiting() {
    Relay sender = relays.rank(0);
    collect(relays.rank(1).receive());
    Tensor waiting = Numbered.tensor(sender, 1);

    try (Lease _ = Tensors.lease(waiting, true)) {
      sender
          .send(Flux.just(Numbered.tensor(sender, 0), waiting, Numbered.tensor(sender, 2)))
          .subscribe()
          .dispose();
    }

    assertThat(received).containsExactly(0);
  }

  @Test
  void aLostPeerIsReportedAsSuchInBothDirections() {
    TensorStream stream = relays.rank(0).stream(1, "s");
    relays.rank(1).stream(0, "s").offers().onErrorComplete().subscribe();
    collect(stream.receive());

    StepVerifier.create(stream.send(Numbered.range(relays.rank(0), 1)))
        .then(() -> relays.kill(1))
        .verifyError(PeerLostException.class);
    assertThat(received).containsExactly(PeerLostException.class);
  }

  @Test
  void aGracefulCloseHandsOverWhatWasAcknowledged() {
    holdTheReceiversCallbacks();
    collect(relays.rank(1).receive());
    StepVerifier.create(relays.rank(0).send(Numbered.range(relays.rank(0), 3)))
        .expectNextCount(3)
        .verifyComplete();

    StepVerifier.withVirtualTime(() -> relays.rank(1).closeGracefully(Duration.ofSeconds(30)))
        .expectSubscription()
        .expectNoEvent(Duration.ofSeconds(29))
        .then(this::runCallbacks)
        .verifyComplete();

    assertThat(received).containsExactly(0, 1, 2, END);
  }

  @Test
  void aStuckSchedulerHoldsACloseOnlyUntilItsDeadline() {
    holdTheReceiversCallbacks();
    collect(relays.rank(1).receive());
    Numbered.put(relays.rank(0), 0).block();

    StepVerifier.withVirtualTime(() -> relays.rank(1).closeGracefully(Duration.ofSeconds(30)))
        .thenAwait(Duration.ofSeconds(30))
        .verifyComplete();

    runCallbacks();
    assertThat(received).containsExactly(0, END);
  }

  @Test
  void aNamedStreamWhoseMessagesWereTakenBackAndFreedDoesNotEndNormally() {
    holdTheReceiversCallbacks();
    TensorStream stream = relays.rank(1).stream(0, "s");
    Disposable first = stream.receive().subscribe(Tensor::close);
    relays.rank(0).stream(1, "s").send(Numbered.range(relays.rank(0), 2)).blockLast();

    first.dispose();
    collect(stream.receive());
    runCallbacks();
    stream.close();

    assertThat(received).containsExactly(RelayClosedException.class);
  }

  @Test
  void whatAnEarlierSubscriberGivesBackComesFirst() {
    holdTheReceiversCallbacks();
    Disposable first =
        relays.rank(1).from(0).nextTensor(Duration.ofSeconds(30)).subscribe(Tensor::close);
    Numbered.put(relays.rank(0), 0).block();
    collect(relays.rank(1).receive(0).take(2));
    Numbered.put(relays.rank(0), 1).subscribe();

    first.dispose();
    runCallbacks();

    assertThat(received).containsExactly(0, 1, END);
  }

  @Test
  void whatAnEarlierSubscriberGivesBackComesBeforeTheEnd() {
    holdTheReceiversCallbacks();
    Disposable first = relays.rank(1).receive(0).subscribe(Tensor::close);
    Numbered.put(relays.rank(0), 0).block();
    relays.rank(0).closeGracefully(Duration.ofSeconds(30)).block();
    collect(relays.rank(1).receive(0));

    first.dispose();
    runCallbacks();

    assertThat(received).containsExactly(0, END);
  }

  @Test
  void aFatalErrorOfAHandlerFailsOnlyItsStream() {
    relays
        .rank(1)
        .serve(
            stream -> {
              if (stream.name().equals("bad")) {
                throw new NoClassDefFoundError("a missing jar");
              }
              return stream.end();
            },
            1);

    StepVerifier.create(relays.rank(0).stream(1, "bad").receive())
        .verifyErrorMatches(error -> error.getMessage().endsWith("a missing jar"));
    StepVerifier.create(relays.rank(0).stream(1, "good").receive()).verifyComplete();
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aRebuiltLinkKeepsWhatWasAcknowledged(boolean merged) {
    Scheduler held = Schedulers.fromExecutor(callbacks::add);
    List<Relay> world =
        Pair.world(
            2,
            (builder, rank) ->
                builder.transport("tcp").callbacksOn(rank == 1 ? held : Schedulers.immediate()));
    try (Pair pair = new Pair(world.get(0), world.get(1))) {
      collect(
          (merged ? pair.b().receive() : pair.b().receive(0))
              .retry(1)
              .onErrorComplete(RelayClosedException.class));
      Flux.range(0, 4).concatMap(number -> Numbered.put(pair.a(), number)).blockLast();

      Neighbours neighbours = ((ReactiveRelay) pair.b()).neighbours();
      Link old = neighbours.find(0);
      ((ReactiveRelay) pair.b()).engine().loop().execute(() -> old.lose("it was cut"));
      Pair.await(() -> neighbours.find(0) != old, () -> "not rebuilt");
      Numbered.put(pair.a(), 4)
          .retryWhen(RelayRetry.safe(100, Duration.ofMillis(5)))
          .onErrorComplete(RelayClosedException.class)
          .subscribe();
      Pair.await(
          () -> {
            runCallbacks();
            return received.contains(4);
          },
          () -> received);

      assertThat(received).containsExactly(0, 1, 2, 3, 4);
    }
  }

  @Test
  void aGracefulCloseDoesNotFinishBetweenTwoHandOvers() {
    relays.close();
    AtomicBoolean inline = new AtomicBoolean();
    Scheduler held =
        Schedulers.fromExecutor(task ->
            (inline.get() ? (Executor) Runnable::run : (Executor) callbacks::add).execute(task));
    relays =
        TestRelays.of(
            2, (builder, rank) -> builder.callbacksOn(rank == 1 ? held : Schedulers.immediate()));
    collect(relays.rank(1).receive());
    StepVerifier.create(relays.rank(0).send(Numbered.range(relays.rank(0), 2000)))
        .expectNextCount(2000)
        .verifyComplete();

    relays.pause(0);
    CompletableFuture<Void> closed =
        relays.rank(1).closeGracefully(Duration.ofSeconds(30)).toFuture();
    relays.pause(1);
    relays.resume(0);
    inline.set(true);
    runCallbacks();
    relays.resume(1);
    closed.join();

    assertThat(received).hasSize(2001).endsWith(END);
  }

  @Test
  void aSendGoesOnWhenThePutsAheadOfItAreCancelledAsTheyAreOffered() {
    Relay sender = relays.rank(0);
    relays.rank(1).stream(0, "s").receive().onErrorComplete().subscribe(Tensor::close);
    TensorStream other = sender.stream(1, "s");
    try (Tensor tensor = Numbered.tensor(sender, 9)) {
      other.put(tensor).subscribe();
      Disposable ahead = Mono.when(sender.put(tensor), sender.put(tensor)).subscribe();
      sender.send(Numbered.range(sender, 1)).subscribe();
      // One turn of the sender then reads the demand, cancels the two puts, and offers.
      relays.pause(1);
      other.put(tensor).subscribe(_ -> ahead.dispose());
      relays.pause(0);
      relays.resume(1);
      collect(relays.rank(1).receive().take(1));
      relays.resume(0);
    }
    other.cancel("done");

    assertThat(received).containsExactly(0, END);
  }

  @Test
  @Tag("slow")
  void aMessageWhoseListsOfRunsOutgrowTheLinksBacklogStillArrives() {
    relays.close();
    relays = TestRelays.pair();
    relays.rank(1).messages().subscribe(Message::close);
    Shape square = Shape.of(4096, 4096);
    try (Tensor matrix = relays.rank(0).allocate(DType.UINT8, square);
        Tensor transposed = matrix.strided(square, 1, 4096)) {
      StepVerifier.create(
              relays.rank(0).put(Message.of(Collections.nCopies(5, transposed), Map.of())))
          .expectNextCount(1)
          .verifyComplete();
    }
  }

  @Test
  void aClaimMadeInTheTurnThatReadsThePeersOpenWinsOverServe() {
    relays.close();
    relays = TestRelays.of(3, (_, _) -> {});
    Relay middle = relays.rank(1);
    middle.serve(in -> in.receive());
    Numbered.tensor(middle, 0).close();
    middle
        .receive(0)
        .take(1)
        .subscribe(trigger -> {
          trigger.close();
          collect(middle.stream(2, "s").receive());
        });

    relays.pause(1);
    Numbered.put(relays.rank(0), relays.rank(0).to(1), 0, TransferOptions.DEFAULT).subscribe();
    TensorStream out = relays.rank(2).stream(1, "s");
    relays.resume(1);

    StepVerifier.create(out.send(Numbered.range(relays.rank(2), 1)))
        .expectNextCount(1)
        .verifyComplete();
    assertThat(received).containsExactly(0, END);
    out.close();
  }

  private Sinks.Many<Tensor> sendOnNamedStream() {
    Sinks.Many<Tensor> source = Sinks.many().unicast().onBackpressureBuffer();
    collect(relays.rank(1).stream(0, "s").receive());
    relays.rank(0).stream(1, "s")
        .send(source.asFlux())
        .onErrorComplete(RejectedException.class)
        .subscribe();
    return source;
  }

  private void holdTheReceiversCallbacks() {
    relays.close();
    Scheduler held = Schedulers.fromExecutor(callbacks::add);
    relays =
        TestRelays.of(
            2,
            (builder, rank) ->
                builder
                    .maxMessageBytes(1 << 20)
                    .callbacksOn(rank == 1 ? held : Schedulers.immediate()));
  }

  private void collect(Flux<Tensor> tensors) {
    tensors
        .map(Numbered::take)
        .subscribe(received::add, error -> received.add(error.getClass()), () -> received.add(END));
  }

  private void runCallbacks() {
    for (Runnable task; (task = callbacks.poll()) != null; ) {
      task.run();
    }
  }
}
