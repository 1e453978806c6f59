package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Patterns.fill;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// A deadline holds in every state, says what was missing, and leaves the link usable.
abstract class TimeoutSuite extends Suite {
  TimeoutSuite(World world) {
    super(world);
  }

  @Test
  void theRelaysTimeoutEndsAPutBeforeAnySubscription() {
    world.fresh(
        (builder, _) -> builder.timeout(Duration.ofMillis(200)),
        r -> {
          RelayTimeoutException error =
              r.failure(r.relay().put(r.tensor(SMALL, 1)), RelayTimeoutException.class);
          assertThat(error).hasMessageContaining("rank 1 has not subscribed");
          assertThat(error.mayHaveArrived()).isFalse();
          assertThat(error.isSafeToRetry()).isTrue();
          r.tell("timed out");

          r.await(
              r.relay().put(r.tensor(SMALL, 2), TransferOptions.within(r.process().patience())));
        },
        r -> {
          r.await("timed out");
          consume(r.start(r.relay().receive()).next(), SMALL, 2);
        });
  }

  @Test
  void aPutWithoutDemandLeavesAGapInItsStream() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("gap");
          r.await(stream.put(r.tensor(SMALL, 0)));
          RelayTimeoutException error =
              r.failure(stream.put(r.tensor(SMALL, 9), BRIEFLY), RelayTimeoutException.class);
          assertThat(error).hasMessageContaining("rank 1");
          assertThat(error.mayHaveArrived()).isFalse();
          r.tell("timed out");

          r.await(stream.put(r.tensor(SMALL, 1)));
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.stream("gap").receive(), 1);
          r.await("timed out");
          arriving.request(1);
          consumeAll(arriving.next(2), SMALL);
        });
  }

  @Test
  void anUnansweredOfferExpiresAndNeverYieldsItsSuccessorsBytes() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("ignored");
          Tensor slot = r.tensor(SMALL, 1);
          r.await(stream.put(slot));
          RelayTimeoutException error =
              r.failure(stream.put(slot, BRIEFLY), RelayTimeoutException.class);
          assertThat(error.mayHaveArrived()).isTrue();

          r.await(slot.released());
          r.await(stream.put(fill(slot, 2)));
        },
        r -> {
          Probe<Offer> offers = r.start(r.stream("ignored").offers());
          Tensor destination = r.blank(SMALL);
          r.await(r.relay().get(offers.next(), destination));
          Offer expired = offers.next();
          Offer successor = offers.next();

          r.failure(r.relay().get(expired, destination), RejectedException.class);
          assertHolds(destination, 1);
          r.await(r.relay().get(successor, destination));
          assertHolds(destination, 2);
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {SMALL, LARGE})
  void aMovingPutTimesOutWhileItsReceiverIsStoppedAndItsSourceCanBeOverwritten(int bytes) {
    world.shared(
        r ->
            Interruptions.overwriteMovingPut(
                r,
                bytes,
                (stream, source) -> {
                  RelayTimeoutException error =
                      r.failure(stream.put(source, BRIEFLY), RelayTimeoutException.class);
                  assertThat(error.mayHaveArrived()).isTrue();
                  assertThat(error.isSafeToRetry()).isFalse();
                }),
        Interruptions::receiveOnlyOriginals);
  }

  @Test
  void aGetTimesOutWhileItsSenderIsStopped() {
    world.shared(
        Interruptions::offerUnpooledThenPooled,
        r ->
            Interruptions.abandonGet(
                r,
                (offer, destination) ->
                    assertThat(
                            r.failure(
                                r.relay().get(offer, destination, BRIEFLY),
                                RelayTimeoutException.class))
                        .hasMessageContaining("rank 0")));
  }

  @Test
  void sendWaitsForDemandPastTheRelaysTimeoutButNotPastItsOwn() {
    world.fresh(
        (builder, _) -> builder.timeout(Duration.ofSeconds(1)),
        r -> {
          TensorStream patient = r.stream("patient");
          TensorStream hasty = r.stream("hasty");
          r.await(patient.attributes().and(hasty.attributes()));
          Probe<Completion> waiting = r.start(patient.send(Flux.just(r.tensor(SMALL, 1))));

          r.failure(
              hasty.send(
                  Flux.just(r.tensor(SMALL, 9)), TransferOptions.within(Duration.ofMillis(1200))),
              RelayTimeoutException.class);

          waiting.assertSilent();
          r.tell("timed out");
          waiting.next();
          waiting.complete();
        },
        r -> {
          Probe<Tensor> patient = r.watch(r.stream("patient").receive(), 0);
          Probe<Tensor> hasty = r.watch(r.stream("hasty").receive(), 0);
          r.await("timed out");

          assertThat(hasty.error(PeerCancelledException.class).isFailure()).isTrue();
          patient.request(1);
          consume(patient.next(), SMALL, 1);
        });
  }

  @Test
  void aStreamThatNobodyTakesUpTimesOut() {
    world.fresh(
        (builder, rank) -> builder.timeout(Duration.ofMillis(rank == 0 ? 200 : 20_000)),
        r ->
            assertThat(r.failure(r.stream("unheard").receive(), RelayTimeoutException.class))
                .hasMessageContainingAll("unheard", "rank 1"),
        _ -> {});
  }
}
