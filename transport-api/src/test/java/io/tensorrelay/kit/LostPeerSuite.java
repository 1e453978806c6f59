package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import org.junit.jupiter.api.Test;

/// A peer that dies or falls silent.
abstract class LostPeerSuite extends Suite {
  LostPeerSuite(World world) {
    super(world);
  }

  @Test
  void aKilledReceiverFailsWorkInEveryState() {
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Tensor tensor = r.tensor(LARGE, 1);
          r.await(r.relay().put(tensor));
          TensorStream stream = r.stream("idle");
          r.await(stream.attributes());
          r.process().pause(1);
          Probe<Completion> moving = r.start(r.relay().put(tensor));
          Probe<Completion> queued = r.start(stream.put(tensor));
          Probe<Completion> prepared = r.start(r.await(r.relay().prepare(tensor)).completion());
          Probe<Tensor> onStream = r.start(stream.receive());
          Probe<Tensor> onDefault = r.start(r.relay().receive());
          r.awaitStats(stats -> assertThat(stats.creditsInUse()).isEqualTo(1));

          r.process().kill(1);

          PeerLostException lost = moving.error(PeerLostException.class);
          assertThat(lost).hasMessageContaining("rank 1");
          assertThat(lost.peer()).isEqualTo(1);
          assertThat(lost.mayHaveArrived()).isTrue();
          assertThat(queued.error(PeerLostException.class).mayHaveArrived()).isFalse();
          prepared.error(PeerLostException.class);
          onStream.error(PeerLostException.class);
          onDefault.error(PeerLostException.class);
          r.await(tensor.released());
        },
        r -> {
          r.stream("idle");
          r.start(r.relay().receive());
        });
  }

  @Test
  void aSenderKilledMidFlowDeliversOnlyWholeTensors() {
    int bytes = 8 << 20;
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Probe<Tensor> arriving = r.watch(r.stream("flow").receive(), 3);
          arriving.next(3).forEach(tensor -> consume(tensor, bytes, 1));
          arriving.request(40);

          r.process().kill(1);

          arriving.errorAfterElements(PeerLostException.class, tensor -> consume(tensor, bytes, 1));
        },
        r -> r.start(r.stream("flow").send(r.endless(bytes, 1))));
  }

  @Test
  void aSilentPeerIsLostAfterThePeerTimeout() {
    world.fatal(
        (builder, _) -> builder.peerTimeout(Duration.ofSeconds(2)),
        r -> {
          Tensor tensor = r.tensor(100_000, 1);
          r.await(r.relay().put(tensor));
          r.process().pause(1);

          assertThat(r.failure(r.relay().put(tensor), PeerLostException.class))
              .hasMessageContaining("rank 1");

          r.process().kill(1);
        },
        r -> r.start(r.relay().receive()));
  }

  @Test
  void receivingFromAllOutlivesTheLossOfOne() {
    world.fatal(
        (builder, rank) -> {
          if (rank > 0) {
            builder.sendTo(0);
          }
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.relay().receive());
          consume(arriving.next(), SMALL, 2);
          Probe<Tensor> doomed = r.start(r.own(r.relay().stream(2, "doomed")).receive());

          r.process().kill(2);

          assertThat(doomed.error(PeerLostException.class).peer()).isEqualTo(2);
          r.tell("lost");
          consume(arriving.next(), LARGE, 1);
        },
        r -> {
          r.await("lost");
          r.await(r.relay().put(r.tensor(LARGE, 1)));
        },
        r -> r.start(r.relay().put(r.tensor(SMALL, 2))));
  }

  @Test
  void whatAStoppedPeerHeldPastTheCloseIsFreedWhenItDies() {
    world.fatal(
        (builder, _) -> builder.closeTimeout(Duration.ofMillis(100)),
        r -> {
          Tensor tensor = r.tensor(LARGE, 1);
          r.await(r.relay().put(tensor));
          r.process().pause(1);
          Probe<Completion> moving = r.start(r.relay().put(tensor));
          r.awaitStats(stats -> assertThat(stats.creditsInUse()).isEqualTo(1));
          r.relay().close();
          moving.error(RelayClosedException.class);
          r.process().kill(1);
          r.await(tensor.released());
        },
        r -> r.start(r.relay().receive()));
  }
}
