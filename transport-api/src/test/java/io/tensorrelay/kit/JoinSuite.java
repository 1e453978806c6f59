package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Mono;

/// How ranks find each other.
abstract class JoinSuite extends Suite {
  JoinSuite(World world) {
    super(world);
  }

  @Test
  void torchrunsVariablesAreEnoughAndRankZeroMayComeLast() {
    Part part =
        r -> {
          Mono<Relay> connect =
              r.anonymousBuilder()
                  .environment(
                      Map.of(
                          "RANK", "" + r.index(),
                          "LOCAL_RANK", "" + r.index(),
                          "WORLD_SIZE", "2",
                          "MASTER_ADDR", "127.0.0.1",
                          "MASTER_PORT", "" + r.port()))
                  .connect();
          if (r.index() == 0) {
            r.await("connecting");
          }
          Probe<Relay> connecting = r.start(connect);
          r.tell("connecting");

          Relay relay = r.adopt(connecting.next());

          assertThat(relay.rank()).isEqualTo(r.index());
          swap(r, relay, 0);
        };
    world.unconnected(part, part);
  }

  @Test
  void relaysWithDifferentNamesShareProcessesAndAStore() {
    Part part =
        r -> {
          Relay first = r.connect(r.builder().name("first"));
          Relay second = r.connect(r.builder().name("second").hostStore(false));
          Probe<Tensor> onFirst = r.start(first.receive());

          swap(r, second, 10);

          onFirst.assertSilent();
          r.meet();
          r.await(first.put(r.tensor(SMALL, r.index())));
          consume(onFirst.next(), SMALL, r.peer());
        };
    world.unconnected(part, part);
  }

  @Test
  void oneThreadConnectsTwoRanksOfOneProcess() {
    world.unconnected(r -> {
      boolean asNamed = r.subject().joinsRanksOfOneProcess();
      String transport = asNamed ? r.subject().transport() : Transport.AUTO;
      List<Probe<Relay>> connecting =
          IntStream.of(0, 1)
              .mapToObj(rank ->
                  r.start(r.builder().worldSize(2).rank(rank).transport(transport).connect()))
              .toList();
      Relay sender = r.adopt(connecting.get(0).next());
      Probe<Tensor> arriving = r.start(r.adopt(connecting.get(1).next()).receive());

      Completion completion = r.await(sender.put(r.tensor(LARGE, 1)));

      assertThat(completion.transport().name())
          .isEqualTo(asNamed ? r.subject().expectedLocally() : "direct");
      consume(arriving.next(), LARGE, 1);
    });
  }

  @Test
  void aMissingRankIsNamedAndTheAddressCanBeUsedAgain() {
    world.unconnected(
        r -> {
          assertThat(
                  r.failure(
                      r.builder().connectTimeout(Duration.ofSeconds(1)).connect(),
                      RelayTimeoutException.class))
              .hasMessageContaining("rank 1");
          r.tell("timed out");
          swap(r, r.connect(r.builder()), 0);
        },
        r -> {
          r.await("timed out");
          swap(r, r.connect(r.builder()), 0);
        });
  }

  @Test
  void ranksJoinAgainAndRefuseOffersOfTheOldLink() {
    world.unconnected(
        r -> {
          Relay old = r.connect(r.builder());
          r.tell("old", r.await(old.prepare(r.tensor(SMALL, 1))).offer());
          r.await(old.closeGracefully(Duration.ZERO));
          r.meet();

          Relay again = r.connect(r.builder());
          PutOperation put = r.own(r.await(again.prepare(r.tensor(SMALL, 2))));
          r.tell("new", put.offer());
          r.await(put.completion());
        },
        r -> {
          Relay old = r.connect(r.builder());
          Offer stale = r.awaitOffer("old");
          r.await(old.closeGracefully(Duration.ZERO));
          r.meet();

          Relay again = r.connect(r.builder());
          Offer current = r.awaitOffer("new");
          Tensor destination = r.tensor(SMALL, 9);
          r.failure(again.get(stale, destination), RejectedException.class);
          assertHolds(destination, 9);
          r.await(again.get(current, destination));
          assertHolds(destination, 2);
        });
  }

  @Test
  void worldSizesThatDisagreeFailBothRanks() {
    Part part =
        r ->
            assertThat(
                    r.failure(
                        r.builder().worldSize(2 + r.index()).connect(), MismatchException.class))
                .hasMessageContainingAll("rank 0", "rank 1", "2", "3");
    world.unconnected(part, part);
  }

  private static void swap(Rank r, Relay relay, long seed) {
    Probe<Tensor> arriving = r.start(relay.receive());
    r.await(relay.put(r.tensor(SMALL, seed + r.index())));
    consume(arriving.next(), SMALL, seed + r.peer());
  }
}
