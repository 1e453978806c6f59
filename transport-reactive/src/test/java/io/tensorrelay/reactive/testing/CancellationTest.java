package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.test.StepVerifier;
import reactor.test.publisher.TestPublisher;

/// Cancellation and failure, step by step.
class CancellationTest {
  private final TestRelays relays = TestRelays.pair();
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);

  /// With memory in its pool, the receiver copies on the word of the offer alone.
  @BeforeEach
  void fillThePool() {
    Numbered.tensor(receiver, 0).close();
  }

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void aHandlerThatIsStillCleaningUpWhenItsStreamIsCancelledLogsNothing() {
    List<Throwable> dropped = new ArrayList<>();
    Sinks.Empty<Void> cleanedUp = Sinks.empty();
    Hooks.onErrorDropped(dropped::add);
    try {
      receiver.serve(stream ->
          Flux.usingWhen(
              Mono.just(stream), open -> open.send(Flux.never()), _ -> cleanedUp.asMono()));
      sender.stream(1, "request").cancel("enough");
      assertThat(cleanedUp.currentSubscriberCount()).isEqualTo(1);
      cleanedUp.tryEmitEmpty();
    } finally {
      Hooks.resetOnErrorDropped();
    }
    assertThat(dropped).isEmpty();
  }

  @Test
  void aHandlerWhoseElementCannotBeClosedFailsItsStream() {
    List<Integer> changed = new ArrayList<>(List.of(1));
    List<Integer> staleView = changed.subList(0, 1);
    changed.add(2);
    receiver.serve(_ -> Flux.<Object>just(staleView).concatWith(Flux.never()));
    StepVerifier.create(sender.stream(1, "request").closingAttributes())
        .expectError(PeerCancelledException.class)
        .verify(Duration.ofSeconds(10));
  }

  @Test
  void aSourceOverwrittenRightAfterCancelIsNotDeliveredEvenIfItsLoopIsBehind() {
    List<Integer> arrived = new ArrayList<>();
    Disposable receiving = receiver.receive().map(Numbered::take).subscribe(arrived::add);
    relays.pause(1);
    try (Tensor tensor = Numbered.tensor(sender, 1)) {
      Disposable put = sender.put(tensor).subscribe();
      relays.pause(0);
      put.dispose();
      tensor.copyFrom(new byte[64]);
      relays.resume(1);
      relays.resume(0);
    }

    StepVerifier.create(Numbered.put(sender, 2)).expectNextCount(1).verifyComplete();
    assertThat(arrived).containsExactly(2);
    receiving.dispose();
  }

  @Test
  void cancellingAReceiveCancelsTheRemotePublisher() {
    TestPublisher<Tensor> source = TestPublisher.create();
    TensorStream out = sender.stream(1, "job");
    TensorStream in = receiver.stream(0, "job");
    Disposable receiving = in.receive().subscribe(Numbered::take);

    StepVerifier.create(out.send(source))
        .then(() -> source.next(Numbered.tensor(sender, 0)))
        .expectNextCount(1)
        .then(receiving::dispose)
        .verifyError(PeerCancelledException.class);
    source.assertCancelled();
    in.close();
  }

  @Test
  void closingAStreamUnderARunningSendIsAnErrorAndNotAShortStream() {
    TensorStream out = sender.stream(1, "job");
    out.send(Numbered.range(sender, 1).concatWith(Flux.never())).onErrorComplete().subscribe();

    StepVerifier.create(receiver.stream(0, "job").receive().map(Numbered::take))
        .expectNext(0)
        .then(out::close)
        .verifyError(PeerCancelledException.class);
  }

  @Test
  void aGetIntoMemoryThatACancelledGetStillHoldsWaitsForIt() {
    try (Tensor first = Numbered.tensor(sender, 1);
        Tensor second = Numbered.tensor(sender, 2);
        Tensor destination = receiver.allocate(DType.UINT8, Shape.of(64))) {
      Offer one = sender.prepare(first).block().offer();
      Offer two = sender.prepare(second).block().offer();
      relays.pause(0);
      receiver.get(one, destination).subscribe().dispose();
      assertThatThrownBy(destination::toByteArray).hasMessageContaining("wait for released()");

      StepVerifier.create(receiver.get(two, destination))
          .then(() -> relays.resume(0))
          .expectNextCount(1)
          .verifyComplete();
      assertThat(destination.toByteArray()).isEqualTo(Numbered.bytes(2, 64));
    }
  }

  @Test
  void aKilledPeerFailsPutsAndReceives() {
    StepVerifier.create(Numbered.put(sender, 0))
        .then(() -> relays.kill(1))
        .verifyErrorSatisfies(error ->
            assertThat(error).isInstanceOf(PeerLostException.class).hasMessageContaining("rank 1"));
    StepVerifier.create(sender.receive()).verifyError(PeerLostException.class);
  }

  @Test
  void aLeakIsReported() {
    try (Tensor _ = Numbered.tensor(sender, 0)) {
      assertThatThrownBy(relays::assertNoLeaks)
          .isInstanceOf(AssertionError.class)
          .hasMessageContaining("rank 0")
          .hasMessageContaining("tensorBytes=64");
    }
  }
}
