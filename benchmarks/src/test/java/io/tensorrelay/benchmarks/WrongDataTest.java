package io.tensorrelay.benchmarks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.cases.Subject;
import io.tensorrelay.benchmarks.groups.GroupSubject;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.peers.Peer;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/// Each contender first makes a trial that succeeds, then one whose sides expect different data.
@Tag("slow")
class WrongDataTest {
  private static final Contender GROUP =
      new GroupSubject("host", 2, true, IdleStrategy.BACK_OFF, "");

  private static Subject ours(String transport) {
    return new Subject(transport, Device.cpu(), Device.cpu(), false, IdleStrategy.BACK_OFF, "");
  }

  static Stream<Arguments> contenders() {
    return Stream.of(
        Arguments.of(ours("shm"), Case.LATENCY),
        Arguments.of(ours("shm"), Case.PAGES),
        Arguments.of(ours("shm"), Case.PARKED),
        Arguments.of(ours("shm"), Case.VARIED),
        Arguments.of(ours("shm"), Case.LEND),
        Arguments.of(ours("tcp"), Case.BESIDE),
        Arguments.of(GROUP, Case.ALL_REDUCE),
        Arguments.of(GROUP, Case.BROADCAST),
        Arguments.of(new Peer(Peer.Kind.RSOCKET, ""), Case.STREAM),
        Arguments.of(new Peer(Peer.Kind.AERON, ""), Case.STREAM));
  }

  @ParameterizedTest
  @MethodSource("contenders")
  void failsWhenOtherDataArrivesThanWasExpected(Contender contender, Case kind) throws Exception {
    try (Session session = Session.start(contender)) {
      assertThat(session.run(plan(kind, 1)).get(Metric.PER_SECOND)).isPositive();
      assertThatThrownBy(() -> session.run(plan(kind, 1), plan(kind, 2)))
          .hasMessageContaining("wrong data");
    }
  }

  private static Plan plan(Case kind, long seed) {
    Duration brief = Duration.ofMillis(20);
    return Plan.of(kind, 100_000, brief, brief, seed).withPages(kind == Case.PAGES ? 5 : 1);
  }
}
