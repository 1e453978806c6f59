package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import org.junit.jupiter.api.Test;

/// Views of the sender's memory, and the copies that stand in for them.
abstract class LendSuite extends Suite {
  LendSuite(World world) {
    super(world);
  }

  @Test
  void aLoanTakesNoMemoryAndHoldsOffWritesUntilItIsClosed() {
    world.shared(
        r -> {
          Tensor tensor = r.tensor(LARGE, 1);
          assertThat(r.await(r.stream("loan").lend(tensor)).bytes()).isEqualTo(LARGE);
          if (r.subject().lends()) {
            assertIsLent(tensor);
          }
          r.tell("lent");
          r.await(tensor.released());
          Patterns.fill(tensor, 2);
        },
        r -> {
          Tensor view = r.start(r.stream("loan").borrow()).next();
          r.await("lent");
          assertThat(r.stats().tensorBytes()).isEqualTo(r.subject().lends() ? 0 : LARGE);
          consume(view, LARGE, 1);
        });
  }

  @Test
  void itIsACopyUnlessBothSidesAsk() {
    world.shared(
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          r.await(r.stream("received").lend(tensor));
          r.await(r.stream("borrowed").put(tensor));
          Patterns.fill(tensor, 2);
          r.tell("overwritten");
        },
        r -> {
          Probe<Tensor> borrowed = r.start(r.stream("borrowed").borrow());
          Tensor received = r.start(r.stream("received").receive()).next();
          r.await("overwritten");
          consume(received, SMALL, 1);
          consume(borrowed.next(), SMALL, 1);
        });
  }

  @Test
  void loansCountAgainstTheBorrowersBudget() {
    world.fresh(
        (builder, _) -> builder.receiveBudget(SMALL, SMALL),
        r -> {
          TensorStream stream = r.stream("loans");
          r.await(stream.lend(r.tensor(SMALL, 1)));
          assertThat(
                  r.failure(
                      stream.lend(r.tensor(SMALL, 2), Rank.BRIEFLY), RelayTimeoutException.class))
              .hasMessageContaining("rank 1");
          Tensor last = r.tensor(SMALL, 3);
          Probe<Completion> parked = r.start(stream.lend(last));
          r.tell("waiting");
          parked.next();
          if (r.subject().lends()) {
            assertIsLent(last);
          }
          r.tell("lent");
        },
        r -> {
          Probe<Tensor> views = r.start(r.stream("loans").borrow());
          Tensor first = views.next();
          r.await("waiting");
          r.awaitStats(stats -> assertThat(stats.incoming()).isPositive());
          consume(first, SMALL, 1);
          r.await("lent");
          consume(views.next(), SMALL, 3);
        });
  }

  @Test
  void aKilledBorrowerGivesItBack() {
    assumeTrue(world.subject().lends());
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          r.await(r.relay().lend(tensor));
          assertIsLent(tensor);
          r.process().kill(1);
          r.await(tensor.released());
        },
        r -> r.start(r.relay().borrow()));
  }

  @Test
  void aViewOutlivesAKilledLender() {
    assumeTrue(world.subject().lends());
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Probe<Tensor> views = r.start(r.relay().borrow());
          Tensor view = views.next();
          r.process().kill(1);
          views.error(PeerLostException.class);
          consume(view, LARGE, 1);
        },
        r -> r.start(r.relay().lend(r.tensor(LARGE, 1))));
  }

  @Test
  void aBorrowerThatIsStoppedAndTakenForLostKeepsItsBytes() {
    assumeTrue(world.subject().lends());
    world.fatal(
        (builder, _) -> builder.peerTimeout(Duration.ofSeconds(2)),
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          r.await(r.relay().lend(tensor));
          Probe<Tensor> link = r.start(r.relay().receive());
          r.process().pause(1);
          link.error(PeerLostException.class);
          assertIsLent(tensor);
          r.process().resume(1);
          r.await("lost too");
          assertIsLent(tensor);
          r.tell("still lent");
          r.await(tensor.released());
        },
        r -> {
          Probe<Tensor> views = r.start(r.relay().from(0).borrow());
          try (Tensor view = views.next()) {
            views.error(PeerLostException.class);
            r.tell("lost too");
            r.await("still lent");
            assertHolds(view, 1);
          }
        });
  }

  private static void assertIsLent(Tensor tensor) {
    assertThatThrownBy(() -> Patterns.fill(tensor, 0)).hasMessageContaining("wait for released()");
  }
}
