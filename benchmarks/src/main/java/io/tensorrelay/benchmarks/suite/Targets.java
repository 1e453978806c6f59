package io.tensorrelay.benchmarks.suite;

import static io.tensorrelay.benchmarks.harness.Metric.P50_US;
import static io.tensorrelay.benchmarks.harness.Metric.P99_US;
import static io.tensorrelay.benchmarks.harness.Metric.PER_SECOND;
import static io.tensorrelay.benchmarks.suite.Entry.FLOOR;

import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.peers.Peer;
import java.util.ArrayList;
import java.util.List;

/// The project's speed targets, judged on one run. They are reported and never enforced.
final class Targets {
  private static final String LARGE = "(16MiB|256MiB|1GiB)";
  private static final String MEASURED_FOR_COST =
      "(" + Rows.SHM + "|" + Rows.TCP + "|" + Rows.CUDA_IPC + ")";

  private final List<Row> rows;
  private final Results results;
  private final List<Verdict> verdicts = new ArrayList<>();

  private Targets(List<Row> rows, Results results) {
    this.rows = rows;
    this.results = results;
  }

  static List<Verdict> judge(List<Row> rows, Results results) {
    Targets targets = new Targets(rows, results);
    targets.onGpu();
    targets.onHost();
    targets.onBoth();
    targets.ofGroups();
    return targets.verdicts;
  }

  private void onGpu() {
    String small = Rows.CUDA_IPC + " latency (4KiB|1MiB)";
    within(small, P50_US, FLOOR, 1.3);
    within(small, P99_US, FLOOR, 3);
    quicker(small, Peer.Kind.MULTIPROCESSING.title(), 25);
    rate(Rows.CUDA_IPC + " latency 256MiB", FLOOR, ">=", 0.95);
    rate(Rows.CUDA_IPC + " stream 4KiB", FLOOR, ">=", 8);
    within(Rows.CUDA_IPC + " wrapped .*", P50_US, Rows.POOLED, 1.5);
    within(Rows.CUDA_IPC + " pages .*", P50_US, Rows.CONTIGUOUS, 1.5);
    quicker(Rows.CUDA_IPC + " pages .*", Rows.PER_PAGE, 100);
    within(Rows.NCCL_SELF + " latency 4KiB", P50_US, FLOOR, 1.25);
    rate(Rows.NCCL_SELF + " latency 256MiB", FLOOR, ">=", 0.9);
    rate(Rows.NCCL_SELF + " stream 4KiB", FLOOR, ">=", 3);
    rate(Rows.NCCL + " latency " + LARGE, Peer.Kind.NCCL.title(), ">=", 0.95);
    rate(Rows.UPLOAD + " latency 256MiB", FLOOR, ">=", 0.85);
  }

  private void onHost() {
    quicker(Rows.SHM + " latency 4KiB", Peer.Kind.GLOO.title(), 50);
    rate(Rows.SHM + " latency " + LARGE, FLOOR, ">=", 0.9);
    rate(Rows.SHM + " stream 4KiB", Peer.Kind.AERON.title(), ">=", 0.6);
    rate(Rows.SHM + " stream (64KiB|.*MiB)", Peer.Kind.AERON.title(), ">", 1);
    within(Rows.SHM + " every .*", P50_US, FLOOR, 3);
    for (Row row : matching(".* every 5 ms")) {
      add(row, "percent of a core, on the busier side", cpuPercent(row), "<=", 10);
    }
    for (Row row : matching(".* varied .*")) {
      double slower = 1 / results.ratio(row, entry(row, Rows.STEADY), PER_SECOND);
      add(row, "mean / " + Rows.STEADY, slower, "<=", 1.3);
    }
    rate(Rows.TCP + " (latency|stream) .*", Peer.Kind.RSOCKET.title(), ">", 1);
    rate(Rows.TCP + " latency .*[MG]iB", Peer.Kind.GLOO.title(), ">=", 1);
    rate(Rows.TCP + " (latency|stream) .*[MG]iB", FLOOR, ">=", 0.9);
  }

  private void onBoth() {
    for (Row row : matching(".* beside .*")) {
      double bound = Math.max(100, results.median(entry(row, Rows.ALONE), P50_US) / 10);
      add(row, "p99 us; a tenth of " + Rows.ALONE + ", or 100", ours(row, P99_US), "<", bound);
    }
    for (Row row : matching(MEASURED_FOR_COST + " latency 4KiB")) {
      add(row, "sender's heap bytes per put", ours(row, Metric.SENDER_HEAP_BYTES), "<=", 512);
      add(row, "receiver's heap bytes per put", ours(row, Metric.RECEIVER_HEAP_BYTES), "<=", 512);
    }
    for (Row row : matching(".* idle")) {
      add(row, "percent of a core, on the busier side", cpuPercent(row), "<", 1);
    }
    within(".* lend .*", P50_US, Rows.SMALL_PUT, 3);
    rate(".* 10000 open, .*", Rows.TEN, ">=", 0.8);
  }

  private void ofGroups() {
    for (Row row : matching(GroupRows.ONE + " .*")) {
      add(
          row,
          "p50 us over the floor",
          ours(row, P50_US) - results.median(entry(row, FLOOR), P50_US),
          "<=",
          5);
    }
    within(GroupRows.SYMMETRIC + " .*", P50_US, FLOOR, 1.3);
    rate(GroupRows.TWO + " .* 16MiB", Peer.Kind.NCCL.title(), ">=", 0.95);
  }

  private void within(String names, Metric percentile, String other, double bound) {
    for (Row row : matching(names)) {
      String quantity = percentile.toString().replace("_us", "") + " / " + other;
      add(row, quantity, results.ratio(row, entry(row, other), percentile), "<=", bound);
    }
  }

  private void quicker(String names, String other, double bound) {
    for (Row row : matching(names)) {
      add(row, other + " / p50", 1 / results.ratio(row, entry(row, other), P50_US), ">=", bound);
    }
  }

  private void rate(String names, String other, String relation, double bound) {
    for (Row row : matching(names)) {
      add(
          row,
          "rate / " + other,
          results.ratio(row, entry(row, other), PER_SECOND),
          relation,
          bound);
    }
  }

  private void add(Row row, String quantity, double measured, String relation, double bound) {
    verdicts.add(new Verdict(row.name(), quantity, measured, relation, bound));
  }

  private double cpuPercent(Row row) {
    return Math.max(ours(row, Metric.SENDER_CPU_PERCENT), ours(row, Metric.RECEIVER_CPU_PERCENT));
  }

  private double ours(Row row, Metric metric) {
    return results.median(row.entries().getFirst(), metric);
  }

  private List<Row> matching(String names) {
    return rows.stream().filter(row -> row.name().matches(names)).toList();
  }

  private static Entry entry(Row row, String label) {
    return row.entries().stream()
        .filter(each -> each.label().equals(label))
        .findFirst()
        .orElseThrow();
  }
}
