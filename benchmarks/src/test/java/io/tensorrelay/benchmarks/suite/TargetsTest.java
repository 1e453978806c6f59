package io.tensorrelay.benchmarks.suite;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.harness.Figures;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class TargetsTest {
  private final List<Row> rows =
      Rows.all(new Settings(3, Duration.ZERO, Duration.ZERO, IdleStrategy.BACK_OFF, "", "", 0));
  private final Results results = new Results();
  private final Row row =
      rows.stream()
          .filter(each -> each.name().equals("host shm latency 4KiB"))
          .findFirst()
          .orElseThrow();

  private void record(Entry entry, long... medians) {
    for (long nanos : medians) {
      results.add(
          entry,
          new Figures(
              4096,
              Map.of("count", "1", "nanos", "" + nanos, "p50", "" + nanos, "p99", "" + nanos)));
    }
  }

  private Verdict againstGloo() {
    return Targets.judge(List.of(row), results).getFirst();
  }

  @Test
  void nothingIsMetWithoutFigures() {
    assertThat(Targets.judge(rows, results))
        .isNotEmpty()
        .extracting(Verdict::outcome)
        .containsOnly("not measured");
  }

  @Test
  void judgesTheMediansOfTheRounds() {
    record(row.entries().getLast(), 64_000);
    record(row.entries().getFirst(), 9000, 500, 1000);
    assertThat(againstGloo().measured()).isEqualTo(64);
    assertThat(againstGloo().outcome()).isEqualTo("met");
    record(row.entries().getFirst(), 2000, 2000);
    assertThat(againstGloo().outcome()).isEqualTo("not met");
    results.markFailed(row.entries().getFirst(), "wrong data");
    assertThat(againstGloo().outcome()).isEqualTo("not measured");
  }
}
