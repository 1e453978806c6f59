package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;

/// Closing a relay.
abstract class CloseSuite extends Suite {
  CloseSuite(World world) {
    super(world);
  }

  @Test
  void aGracefulCloseRefusesNewWorkAndDrainsTheOld() {
    int count = 10;
    int bytes = 1 << 20;
    world.fresh(
        r -> {
          List<Tensor> tensors = r.tensors(count, bytes);
          Probe<Completion> puts = r.start(Flux.fromIterable(tensors).flatMap(r.relay()::put));
          Probe<Void> closing = r.start(r.relay().closeGracefully(r.process().patience()));

          RelayClosedException refusal =
              r.failure(r.relay().put(tensors.getFirst()), RelayClosedException.class);
          assertThat(refusal.isRetryable() || refusal.mayHaveArrived()).isFalse();
          closing.assertSilent();

          r.tell("closing");
          puts.next(count);
          closing.complete();
        },
        r -> {
          r.await("closing");
          Probe<Tensor> arriving = r.start(r.relay().receive());
          consumeAll(arriving.next(count), bytes);
          arriving.complete();
        });
  }

  @Test
  void whatIsLeftAtTheDeadlineFailsAndThePeerIsTold() {
    world.fresh(
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          Probe<Completion> put = r.start(r.relay().put(tensor));
          Probe<Completion> prepared = r.start(r.await(r.relay().prepare(tensor)).completion());
          TensorStream stream = r.stream("open");
          Probe<Tensor> onStream = r.start(stream.receive());
          Probe<Tensor> onDefault = r.start(r.relay().receive());
          r.await(stream.attributes());

          r.await(r.relay().closeGracefully(Duration.ofMillis(100)));

          assertThat(put.error(RelayClosedException.class).mayHaveArrived()).isFalse();
          prepared.error(RelayClosedException.class);
          onStream.error(RelayClosedException.class);
          onDefault.complete();
          r.tell("closed");
        },
        r -> {
          Probe<Tensor> onStream = r.start(r.stream("open").receive());
          r.await("closed");

          onStream.error(RelayClosedException.class);
          r.failure(r.relay().put(r.tensor(SMALL, 1)), RelayClosedException.class);
        });
  }

  @Test
  void tensorsOutliveTheirRelayAndClosingTwiceIsHarmless() {
    world.fresh(
        r -> {
          Tensor source = r.tensor(LARGE, 1);
          r.await(r.relay().put(source));
          r.relay().close();
          r.relay().close();
          r.meet();
          consume(source, LARGE, 1);
        },
        r -> {
          Tensor received = r.start(r.relay().receive()).next();
          r.relay().close();
          r.await(r.relay().closeGracefully(Duration.ZERO));
          r.meet();
          consume(received, LARGE, 1);
        });
  }

  @Test
  void ranksExitWhetherTheyCloseFirstLastOrNotAtAll() {
    int witness = 3;
    Part part =
        r -> {
          Relay relay = r.connect(r.builder().worldSize(witness));
          Probe<Tensor> arriving = r.start(relay.receive());
          // Each now maps the memory of another, or has a communicator with it.
          r.await(relay.put((r.index() + 1) % witness, r.tensor(LARGE, 1)));
          consume(arriving.next(), LARGE, 1);
          r.tell("ready " + r.index());
          r.await("turn of " + r.index());
          if (r.index() != 1) {
            relay.close();
            relay.close();
          }
          r.tell("done " + r.index());
        };
    world.fatalUnconnected(
        part,
        part,
        part,
        r -> {
          IntStream.range(0, witness).forEach(rank -> r.await("ready " + rank));
          for (int rank = 0; rank < witness; rank++) {
            r.tell("turn of " + rank);
            r.await("done " + rank);
            r.process().exit(rank);
          }
        });
  }
}
