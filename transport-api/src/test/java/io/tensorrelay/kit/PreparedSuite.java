package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.fill;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// Puts whose offers the application carries itself.
abstract class PreparedSuite extends Suite {
  PreparedSuite(World world) {
    super(world);
  }

  private static PutOperation prepare(
      Rank r, String topic, Tensor tensor, TransferOptions options) {
    PutOperation put = r.own(r.await(r.relay().prepare(1, tensor, "request-" + topic, options)));
    r.tell(topic, put.offer());
    return put;
  }

  @Test
  void anOfferTravelsAsJsonAndItsOutcomeIsReplayed() {
    world.shared(
        r -> {
          PutOperation put = prepare(r, "1", r.tensor(LARGE, 1), TransferOptions.DEFAULT);
          assertThat(put.offer().toJson())
              .contains("\"engine_id\"", "\"agent_meta\"", "\"transfer_info\"");
          assertThat(Offer.fromJson(put.offer().toJson())).isEqualTo(put.offer());
          r.start(put.completion()).cancel();
          Probe<Completion> early = r.start(put.completion());

          Completion completion = r.await(put.completion());
          put.close();

          assertThat(completion.bytes()).isEqualTo(LARGE);
          assertThat(early.next()).isEqualTo(completion);
          assertThat(r.await(put.completion())).isEqualTo(completion);
        },
        r -> {
          Offer offer = r.awaitOffer("1");
          assertThat(offer.requestId()).isEqualTo("request-1");
          Tensor destination = r.blank(LARGE);
          r.await(r.relay().get(offer, destination));
          assertHolds(destination, 1);

          r.failure(r.relay().get(offer, destination), RejectedException.class);
        });
  }

  @Test
  void thirtyTwoPreparedPutsAreFetchedInReverseWithTwoCredits() {
    int count = 32;
    int bytes = 100_000;
    world.withTwoCredits(
        r -> {
          List<PutOperation> puts =
              IntStream.range(0, count)
                  .mapToObj(i -> prepare(r, "" + i, r.tensor(bytes, i), TransferOptions.DEFAULT))
                  .toList();
          assertThat(r.stats().creditsInUse()).isZero();
          r.meet();
          assertThat(r.awaitAll(Flux.fromIterable(puts).flatMap(PutOperation::completion)))
              .hasSize(count);
        },
        r -> {
          r.meet();
          for (int i = count - 1; i >= 0; i--) {
            Tensor destination = r.blank(bytes);
            r.await(r.relay().get(r.awaitOffer("" + i), destination));
            assertHolds(destination, i);
          }
        });
  }

  @Test
  void aRejectionAndAMismatchReachTheCompletion() {
    world.shared(
        r -> {
          PutOperation rejected =
              prepare(r, "rejected", r.tensor(SMALL, 1), TransferOptions.DEFAULT);
          PutOperation mismatched =
              prepare(r, "mismatched", r.tensor(SMALL, 1), TransferOptions.DEFAULT);
          for (int subscriber = 0; subscriber < 2; subscriber++) {
            assertThat(r.failure(rejected.completion(), RejectedException.class))
                .hasMessageContaining("cache is full");
            r.failure(mismatched.completion(), MismatchException.class);
          }
        },
        r -> {
          r.relay().reject(r.awaitOffer("rejected"), "cache is full");
          r.failure(
              r.relay().get(r.awaitOffer("mismatched"), r.blank(SMALL + 1)),
              MismatchException.class);
        });
  }

  @Test
  void anOfferThatWasChangedOnTheWayIsCheckedAgainstTheRealOne() {
    world.shared(
        r ->
            r.failure(
                prepare(r, "1", r.tensor(SMALL, 1), TransferOptions.DEFAULT).completion(),
                MismatchException.class),
        r -> {
          Offer real = r.awaitOffer("1");
          Tensor destination = r.tensor(2 * SMALL, 9);
          Offer changed =
              new Offer(
                  real.engineId(),
                  real.source(),
                  real.destination(),
                  real.epoch(),
                  real.id(),
                  real.requestId(),
                  List.of(destination.spec()),
                  real.device(),
                  real.attributes());

          r.failure(r.relay().get(changed, destination), MismatchException.class);
          assertHolds(destination, 9);
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void anExpiredOrClosedOfferNeverYieldsItsSuccessorsBytes(boolean expires) {
    world.shared(
        r -> {
          Tensor slot = r.tensor(SMALL, 1);
          PutOperation stale =
              prepare(r, "stale", slot, expires ? BRIEFLY : TransferOptions.DEFAULT);
          if (expires) {
            r.failure(stale.completion(), RelayTimeoutException.class);
          } else {
            stale.close();
            stale.close();
            r.failure(stale.completion(), RelayClosedException.class);
          }
          r.await(slot.released());
          r.await(prepare(r, "successor", fill(slot, 2), TransferOptions.DEFAULT).completion());
        },
        r -> {
          Offer successor = r.awaitOffer("successor");
          Tensor destination = r.tensor(SMALL, 9);
          r.failure(r.relay().get(r.awaitOffer("stale"), destination), RejectedException.class);
          assertHolds(destination, 9);

          r.await(r.relay().get(successor, destination));
          assertHolds(destination, 2);
        });
  }

  @Test
  void onlyItsDestinationCanFetchAnOffer() {
    world.shared(
        r -> r.await(prepare(r, "1", r.tensor(SMALL, 1), TransferOptions.DEFAULT).completion()),
        r -> {
          r.await("refused");
          Tensor destination = r.blank(SMALL);
          r.await(r.relay().get(r.awaitOffer("1"), destination));
          assertHolds(destination, 1);
        },
        r -> {
          assertThat(
                  r.failure(
                      r.relay().get(r.awaitOffer("1"), r.blank(SMALL)),
                      IllegalArgumentException.class))
              .hasMessageContainingAll("rank 1", "rank 2");
          r.tell("refused");
        });
  }
}
