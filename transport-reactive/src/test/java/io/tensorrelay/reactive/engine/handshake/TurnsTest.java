package io.tensorrelay.reactive.engine.handshake;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.engine.channel.Trial.Unavailable;
import io.tensorrelay.reactive.engine.handshake.SimulatedMesh.Result;
import io.tensorrelay.reactive.engine.wire.Fields;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;
import reactor.test.scheduler.VirtualTimeScheduler;

/// How long a mesh takes to make its communicators. All times are those of a [SimulatedMesh].
class TurnsTest {
  private static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(30);

  private static int pairsOf(int ranks) {
    return ranks * (ranks - 1) / 2;
  }

  @Test
  void sixtyFourRanksConnectWithinTheDefaultTimeout() {
    Result result = new SimulatedMesh(64, 1, _ -> Duration.ZERO, _ -> true).run(DEFAULT_TIMEOUT);
    System.out.println("64 ranks in rounds: " + result);

    assertThat(result.pairs()).isEqualTo(pairsOf(64));
  }

  @Test
  void withoutRoundsTheyDoNot() {
    Result result =
        new SimulatedMesh(64, 1, _ -> Duration.ZERO, _ -> false).run(Duration.ofMinutes(10));
    System.out.println("64 ranks without rounds: " + result);

    assertThat(result.pairs()).isEqualTo(pairsOf(64));
    assertThat(result.time()).isGreaterThan(DEFAULT_TIMEOUT);
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2, 3, 4, 5, 6, 7, 8})
  void ranksWithAndWithoutRoundsMakeNoCircle(int seed) {
    Result result =
        new SimulatedMesh(
                12,
                seed,
                rank -> Duration.ofMillis(rank * seed % 5 * 200L),
                rank -> (rank + seed) % 3 > 0)
            .run(DEFAULT_TIMEOUT);

    assertThat(result.pairs()).isEqualTo(pairsOf(12));
  }

  @Test
  void nobodyWaitsForARankThatIsAbsent() {
    Result result =
        new SimulatedMesh(16, 1, rank -> rank == 5 ? null : Duration.ZERO, _ -> true)
            .run(SimulatedMesh.JOIN.multipliedBy(20));

    assertThat(result.pairs()).isEqualTo(pairsOf(15));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 3, 10})
  void aLateRankTakesOneJoinForEachPeer(int seconds) {
    Duration late = Duration.ofSeconds(seconds);
    Result result =
        new SimulatedMesh(16, seconds, rank -> rank == 0 ? late : Duration.ZERO, _ -> true)
            .run(late.plus(SimulatedMesh.JOIN.multipliedBy(20)));

    assertThat(result.pairs()).isEqualTo(pairsOf(16));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 100, 400, 777, 1500})
  void theOthersConnectWhenARankDies(int ms) {
    SimulatedMesh mesh = new SimulatedMesh(16, ms, _ -> Duration.ZERO, _ -> true);
    mesh.kill(3, Duration.ofMillis(ms));

    assertThat(mesh.run(SimulatedMesh.JOIN.multipliedBy(20)).pairs())
        .isBetween(pairsOf(15), pairsOf(15) + 1 + ms / 250);
  }

  /// Holding the monitor keeps the timer's thread between its last look at a cancel and the line.
  @Test
  void patienceThatRunsOutLateDoesNotCostAPairItsNextPlace() throws Unavailable {
    VirtualTimeScheduler timer = VirtualTimeScheduler.create();
    Turns turns = new Turns(timer);
    Thread firing = Thread.ofPlatform().unstarted(() -> timer.advanceTimeBy(DEFAULT_TIMEOUT));
    Turns.Dialogue other =
        new Turns.Dialogue() {
          @Override
          public Fields swap(Map<String, String> own) {
            return new Fields(own);
          }

          @Override
          public void awaitTurn(Mono<Boolean> call) {}
        };
    Turns.Dialogue peer =
        new Turns.Dialogue() {
          private int waits;

          @Override
          public Fields swap(Map<String, String> own) throws Unavailable {
            if (firing.getState() == Thread.State.NEW) {
              firing.start();
              Wait.until("the timer fires", () -> firing.getState() == Thread.State.BLOCKED);
              turns.takeLeaderFirst(true, other);
            }
            return new Fields(own);
          }

          @Override
          public void awaitTurn(Mono<Boolean> call) {
            if (++waits == 2) {
              Wait.until("the timer has run", () -> hasEnded(firing, turns));
              turns.giveBack();
            }
            assertThat(call.toFuture()).as("call " + waits).isDone();
          }
        };

    synchronized (turns) {
      turns.takeInRounds(new Turns.Place(0, 0), peer);
    }
  }

  @SuppressWarnings("WaitNotInLoop") // The caller repeats it.
  private static boolean hasEnded(Thread thread, Object heldMonitor) {
    try {
      heldMonitor.wait(1);
    } catch (InterruptedException e) {
      throw new AssertionError(e);
    }
    return !thread.isAlive();
  }

  @Test
  void theOthersPassARankThatIsStoppedBeforeItsTurn() {
    SimulatedMesh mesh = new SimulatedMesh(16, 1, _ -> Duration.ZERO, _ -> true);
    mesh.stop(3, Duration.ZERO);

    assertThat(mesh.run(DEFAULT_TIMEOUT).pairs()).isEqualTo(pairsOf(15));
  }
}
