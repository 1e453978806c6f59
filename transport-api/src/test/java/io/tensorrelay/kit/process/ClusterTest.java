package io.tensorrelay.kit.process;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

/// The kit is worth nothing if a failure in a process can go unnoticed.
class ClusterTest {
  private static final Cluster CLUSTER = new Cluster();

  @AfterAll
  static void stop() {
    CLUSTER.close();
  }

  @Test
  void rolesRunInProcessesOfTheirOwn() {
    String test = String.valueOf(ProcessHandle.current().pid());
    CLUSTER.run(
        first -> first.tell("pid", String.valueOf(ProcessHandle.current().pid())),
        second ->
            assertThat(second.await("pid"))
                .isNotIn(test, String.valueOf(ProcessHandle.current().pid())));
  }

  @Test
  void aFailureFailsTheRunAndShowsWhereTheOthersWere() {
    assertThatThrownBy(() ->
            CLUSTER.run(
                _ -> assertThat("left").isEqualTo("right"), second -> second.await("nothing")))
        .hasMessageContainingAll(
            "process 0 failed", "right", "process 1 had not finished", "Member.await");
  }

  @Test
  void anExitFailsTheRun() {
    assertThatThrownBy(() -> CLUSTER.run(_ -> System.exit(0)))
        .hasMessageContaining("exited unexpectedly");
  }

  @Test
  void aPausedProcessGoesOnAndAKilledOneIsGone() {
    CLUSTER.run(
        survivor -> {
          long pid = Long.parseLong(survivor.await("pid"));
          survivor.pause(1);
          survivor.resume(1);
          survivor.meet();
          survivor.kill(1);
          survivor.meet();
          assertThat(ProcessHandle.of(pid)).isEmpty();
        },
        victim -> {
          victim.tell("pid", String.valueOf(ProcessHandle.current().pid()));
          victim.meet();
          victim.await("nothing");
        });
  }
}
