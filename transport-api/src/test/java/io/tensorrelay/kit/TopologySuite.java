package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.fill;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/// Who may send to whom.
abstract class TopologySuite extends Suite {
  TopologySuite(World world) {
    super(world);
  }

  @Test
  void threeRanksSendToAllAndReceiveFromAll() {
    Part part =
        r -> {
          List<Integer> others =
              IntStream.range(0, 3).filter(rank -> rank != r.index()).boxed().toList();
          assertThat(r.relay().rank()).isEqualTo(r.index());
          assertThat(r.relay().worldSize()).isEqualTo(3);
          assertThat(r.relay().destinations()).isEqualTo(others);
          assertThat(r.relay().sources()).isEqualTo(others);

          Probe<Message> arriving = r.start(r.relay().messages());
          others.forEach(
              other -> r.await(r.relay().put(other, r.tensor(100_000, 10L * r.index() + other))));

          List<Message> messages = arriving.next(2);
          assertThat(messages)
              .extracting(Message::source)
              .containsExactlyInAnyOrderElementsOf(others);
          messages.forEach(message ->
              consume(message.tensors().getFirst(), 100_000, 10L * message.source() + r.index()));
        };
    world.fresh(part, part, part);
  }

  @Test
  void receivingFromOnePeerLetsOnlyThatPeerGo() {
    world.shared(
        r -> {
          consume(r.watch(r.relay().receive(2), 1).next(), SMALL, 2);
          r.await("timed out");
          consume(r.watch(r.relay().receive(1), 1).next(), SMALL, 1);
        },
        r -> {
          r.failure(r.relay().to(0).put(r.tensor(SMALL, 9), BRIEFLY), RelayTimeoutException.class);
          r.tell("timed out");
          assertThat(r.await(r.relay().put(0, r.tensor(SMALL, 1))).peer()).isZero();
        },
        r -> r.await(r.relay().put(0, r.tensor(SMALL, 2))));
  }

  @Test
  void anAmbiguousOrImpossibleDestinationIsNamed() {
    world.shared(
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          assertThat(r.failure(r.relay().put(tensor), IllegalArgumentException.class))
              .hasMessageContainingAll("rank 0", "1", "2");
          assertThat(r.failure(r.relay().put(7, tensor), IllegalArgumentException.class))
              .hasMessageContainingAll("rank 0", "rank 7");
          assertThat(r.failure(r.relay().receive(-1), IllegalArgumentException.class))
              .hasMessageContainingAll("rank 0", "rank -1");
        },
        _ -> {},
        _ -> {});
  }

  @Test
  void aRingOfThreeWithOneCreditHasOnlyItsOwnEdges() {
    Part part =
        r -> {
          int next = (r.index() + 1) % 3;
          int previous = (r.index() + 2) % 3;
          assertThat(r.relay().destinations()).containsExactly(next);
          assertThat(r.relay().sources()).containsExactly(previous);
          Tensor tensor = r.tensor(LARGE, r.index());
          assertThat(r.failure(r.relay().put(previous, tensor), IllegalArgumentException.class))
              .hasMessageContainingAll("rank " + r.index(), "rank " + previous);
          assertThat(r.failure(r.relay().receive(next), IllegalArgumentException.class))
              .hasMessageContainingAll("rank " + r.index(), "rank " + next);

          Probe<Completion> put = r.start(r.relay().put(tensor));
          r.meet();

          consume(r.start(r.relay().receive()).next(), LARGE, previous);
          assertThat(put.next().peer()).isEqualTo(next);
        };
    world.fresh(
        (builder, rank) -> builder.credits(1).sendTo((rank + 1) % 3).receiveFrom((rank + 2) % 3),
        part,
        part,
        part);
  }

  @Test
  void aRankWithoutATopologyFollowsItsPeerAndAStreamStillRunsBothWays() {
    Part part =
        r -> {
          assertThat(r.relay().destinations()).isEqualTo(r.index() == 0 ? List.of(1) : List.of());
          assertThat(r.relay().sources()).isEqualTo(r.index() == 0 ? List.of() : List.of(0));
          assertThat(r.relay().engineId()).isEqualTo("engine-" + r.index());

          TensorStream stream = r.stream("duplex");
          r.start(stream.put(r.tensor(100_000, r.index())));
          Offer offer = r.start(stream.offers()).next();
          assertThat(offer.engineId()).isEqualTo("engine-" + r.peer());
          Tensor destination = r.blank(100_000);
          r.await(r.relay().get(offer, destination));
          assertHolds(destination, r.peer());
        };
    world.fresh(
        (builder, rank) -> {
          builder.engineId("engine-" + rank);
          if (rank == 0) {
            builder.sendTo(1);
          }
        },
        part,
        part);
  }

  @Test
  void aRankSendsToItself() {
    world.fresh(
        (builder, _) -> builder.sendTo(0).receiveFrom(0),
        r -> {
          Probe<Tensor> arriving = r.start(r.relay().receive());
          for (int bytes : new int[] {SMALL, 0, LARGE}) {
            Tensor source = r.tensor(bytes, 1);
            assertThat(r.await(r.relay().put(source)).transport().name())
                .isEqualTo(r.subject().expectedLocally());
            fill(source, 2);
            consume(arriving.next(), bytes, 1);
          }
        });
  }

  @Test
  void topologiesThatDisagreeFailBothRanks() {
    Part part =
        r ->
            assertThat(r.failure(r.builder().sendTo(r.peer()).connect(), MismatchException.class))
                .hasMessageContainingAll("rank 0", "rank 1");
    world.unconnected(part, part);
  }

  @Test
  void aRankOutOfRangeIsRefusedBeforeConnecting() {
    world.unconnected(r -> {
      assertThat(
              r.failure(r.builder().worldSize(2).rank(2).connect(), IllegalArgumentException.class))
          .hasMessageContainingAll("rank 2", "world size 2");
      assertThat(
              r.failure(
                  r.builder().worldSize(2).sendTo(5).connect(), IllegalArgumentException.class))
          .hasMessageContainingAll("rank 0", "rank 5");
    });
  }
}
