package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// How groups end: by closing, shutting down, timing out or losing a member.
abstract class EndingSuite {
  private final RankProcesses processes;

  EndingSuite(RankProcesses processes) {
    this.processes = processes;
  }

  @Test
  void aTimeoutNamesTheMissingRankAndAbortsTheGroup() {
    processes.fresh(
        3,
        _ -> {},
        a -> {
          Group group = a.group();
          CompletableFuture<Void> pending =
              group.receive(a.blank(1), (a.rank() + 1) % 3).toFuture();
          if (a.rank() == 1) {
            a.errorOf(group.within(Duration.ofSeconds(2)).allReduce(a.floats(1), ReduceOp.SUM))
                .isInstanceOf(RelayTimeoutException.class)
                .hasMessageContainingAll("all-reduce", "waiting for ranks [0, 2]");
          }
          a.errorOf(pending)
              .isInstanceOf(RelayClosedException.class)
              .hasMessageContainingAll("aborted", "timed out on rank 1");
          a.errorOf(group.barrier()).hasMessageContaining("timed out on rank 1");
          a.errorOf(group.ended()).hasMessageContaining("timed out on rank 1");
          a.assertWorks(a.own(group.shrink()));
        });
  }

  @ParameterizedTest(name = "after a first use: {0}")
  @ValueSource(booleans = {false, true})
  void anUncheckedCollectiveThatTimesOutOnTheDeviceGivesItsMemoryBack(boolean used) {
    processes.fresh(
        2,
        builder -> builder.checked(false),
        a -> {
          Tensor tensor = a.floats(1);
          if (used) {
            a.await(a.group().allReduce(tensor, ReduceOp.SUM));
          }
          if (a.rank() == 0) {
            a.errorOf(a.group().within(Duration.ofMillis(500)).allReduce(tensor, ReduceOp.SUM))
                .isInstanceOf(RelayTimeoutException.class);
          }
          a.errorOf(a.group().ended()).hasMessageContaining("timed out on rank 0");
        });
  }

  @Test
  void shutdownFailsPendingWorkEverywhereWithItsReason() {
    processes.fresh(
        2,
        _ -> {},
        a -> {
          CompletableFuture<Void> pending = a.group().receive(a.blank(1), 1 - a.rank()).toFuture();
          a.member().meet();
          if (a.rank() == 1) {
            a.group().shutdown("the trainer is restarting");
          }
          a.errorOf(pending)
              .isInstanceOf(RelayClosedException.class)
              .hasMessageContaining("the trainer is restarting");
        });
  }

  @ParameterizedTest(name = "rank {0}")
  @ValueSource(ints = {0, 2})
  void theOthersCanStillSendAfterOneHasClosed(int closer) {
    processes.fresh(
        3,
        _ -> {},
        a -> {
          Group group = a.group();
          Tensor last = a.floats(a.rank());
          CompletableFuture<Void> summing = group.allReduce(last, ReduceOp.SUM).toFuture();
          if (a.rank() == closer) {
            group.closeGracefully(a.member().patience()).subscribe();
            a.errorOf(group.barrier()).hasMessage("group 'default' is closed");
          }
          a.await(summing);
          assertThat(last.toFloatArray()).containsExactly(3);
          if (a.rank() != closer) {
            a.errorOf(group.barrier())
                .isInstanceOf(RelayClosedException.class)
                .hasMessage("rank " + closer + " has closed the group");
            Tensor tensor = a.floats(a.rank());
            a.await(a.rank() == 1 ? group.send(tensor, 2 - closer) : group.receive(tensor, 1));
            assertThat(tensor.toFloatArray()).containsExactly(1);
          }
        });
  }

  @ParameterizedTest(name = "on rank {0}")
  @ValueSource(ints = {0, 1})
  void aReceiveFromAnyRankFailsOnceTheLastSenderHasClosed(int receiver) {
    processes.fresh(
        3,
        _ -> {},
        a -> {
          Group group = a.group();
          if (a.rank() != receiver) {
            a.await(group.barrier());
            if (a.rank() == 2) {
              // The barrier fails once the other sender has closed.
              a.errorOf(group.barrier()).isInstanceOf(RelayClosedException.class);
              a.await(group.send(a.floats(2), receiver, 1));
            }
            group.closeGracefully(a.member().patience()).subscribe();
            return;
          }
          CompletableFuture<Integer> served = group.receiveFromAny(a.floats(0), 1).toFuture();
          CompletableFuture<Integer> pending = group.receiveFromAny(a.floats(0), 2).toFuture();
          a.await(group.barrier());
          assertThat(a.await(served)).isEqualTo(2);
          a.errorOf(pending)
              .isInstanceOf(RelayClosedException.class)
              .hasMessageContaining("has closed the group");
          a.errorOf(group.receiveFromAny(a.floats(0), 3))
              .isInstanceOf(RelayClosedException.class)
              .hasMessageContaining("has closed the group");
        });
  }

  @ParameterizedTest(name = "rank {0}, checked: {1}")
  @CsvSource({"0, true", "1, false"})
  void aKilledMemberIsNamedAndTheSurvivorsShrink(int victim, boolean checked) {
    processes.fatal(
        3,
        builder -> builder.checked(checked),
        a -> {
          Tensor tensor = a.floats(1);
          a.await(a.group().allReduce(tensor, ReduceOp.SUM));
          a.member().meet();
          if (a.rank() == victim) {
            a.member().await("never");
          }
          CompletableFuture<Void> pending = a.group().allReduce(tensor, ReduceOp.SUM).toFuture();
          if (a.rank() == 2) {
            a.member().kill(victim);
          }
          a.errorOf(pending)
              .isInstanceOfSatisfying(
                  PeerLostException.class, lost -> assertThat(lost.peer()).isEqualTo(victim));
          Group rest = a.own(a.group().shrink(victim));
          assertThat(rest.rank()).isEqualTo(a.rank() == 2 ? 1 : 0);
          a.assertWorks(rest);
        });
  }

  @Test
  void aStoppedMemberIsNoticedByItsSilence() {
    processes.fresh(
        2,
        builder -> builder.links(relay -> relay.peerTimeout(Duration.ofSeconds(2))),
        a -> {
          if (a.rank() == 0) {
            a.member().pause(1);
            a.errorOf(a.group().barrier())
                .isInstanceOf(PeerLostException.class)
                .hasMessageContainingAll("rank 1", "silent");
            a.member().resume(1);
          }
          a.errorOf(a.group().ended()).isInstanceOf(PeerLostException.class);
        });
  }
}
