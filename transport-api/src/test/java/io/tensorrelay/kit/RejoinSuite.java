package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.util.retry.Retry;

/// A killed rank that starts again, and the loss of the store's host.
abstract class RejoinSuite extends Suite {
  static final Retry UNTIL_BACK =
      RelayRetry.safe(Long.MAX_VALUE, Duration.ofMillis(5)).maxBackoff(Duration.ofMillis(20));

  RejoinSuite(World world) {
    super(world);
  }

  static Flux<Tensor> receiveOnceBack(Relay relay, int peer) {
    return relay
        .receive(peer)
        .retryWhen(
            Retry.fixedDelay(Long.MAX_VALUE, Duration.ofMillis(10))
                .filter(PeerLostException.class::isInstance));
  }

  /// Rank 0 hosts the store. The third process is the victim's next start.
  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aRestartedRankRejoinsAndNothingOfTheOldEpochIsDelivered(int victim) {
    Part doomed =
        r -> {
          Relay relay = r.connect(r.builder().worldSize(2));
          r.start(relay.put(r.tensor(LARGE, 1)));
          r.tell("old", r.await(relay.prepare(r.tensor(LARGE, 2))).offer());
        };
    Part survivor =
        r -> {
          Relay relay = r.connect(r.builder().worldSize(2));
          Offer stale = r.awaitOffer("old");
          Probe<Completion> plain = r.start(relay.put(r.tensor(LARGE, 3)));
          Probe<Completion> retried = r.start(relay.put(r.tensor(LARGE, 4)).retryWhen(UNTIL_BACK));
          r.process().kill(victim);
          assertThat(plain.error(PeerLostException.class).peer()).isEqualTo(victim);
          Probe<Tensor> arriving = r.start(receiveOnceBack(relay, victim));
          r.tell("killed");

          retried.next();
          consume(arriving.next(), LARGE, 5);
          Offer current = r.awaitOffer("new");
          assertThat(current.epoch()).isNotEqualTo(stale.epoch());
          Tensor destination = r.tensor(LARGE, 9);
          r.failure(relay.get(stale, destination), RejectedException.class);
          assertHolds(destination, 9);
          r.await(relay.get(current, destination));
          assertHolds(destination, 6);
          arriving.assertSilent();
        };
    Part restarted =
        r -> {
          r.await("killed");
          Relay relay = r.connect(r.builder().worldSize(2).rank(victim));
          Probe<Tensor> arriving = r.start(relay.receive());
          consume(arriving.next(), LARGE, 4);
          r.await(relay.put(r.tensor(LARGE, 5)));
          PutOperation put = r.own(r.await(relay.prepare(r.tensor(LARGE, 6))));
          r.tell("new", put.offer());
          r.await(put.completion());
          arriving.assertSilent();
        };
    world.fatalUnconnected(
        victim == 0 ? doomed : survivor, victim == 0 ? survivor : doomed, restarted);
  }

  @Test
  void linksOutliveTheStoresHost() {
    Part part =
        r -> {
          int other = 3 - r.index();
          Probe<Tensor> fromHost = r.start(r.relay().receive(0));
          if (r.index() == 1) {
            r.process().kill(0);
          }
          fromHost.error(PeerLostException.class);
          TensorStream stream = r.own(r.relay().stream(other, "afterwards"));
          Probe<Tensor> arriving = r.start(stream.receive());
          r.await(stream.put(r.tensor(LARGE, r.index())));
          consume(arriving.next(), LARGE, other);
        };
    world.fatal(Setup.DEFAULTS, _ -> {}, part, part);
  }
}
