package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Metric;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.function.Function;

/// A run's results, for people.
final class Table {
  private static final String LINE = "  %-24s%11s%11s%12s%9s%8s%9s%9s%12s";
  private static final String TARGET = "%-38s%-45s%9s  %-10s%s";

  private Table() {}

  static String of(List<Row> rows, Results results, List<Verdict> verdicts) {
    StringJoiner text = new StringJoiner("\n");
    text.add(
        "Medians over the rounds. Spread is the range of the rate. The ratios are TensorRelay's");
    text.add("figure over that line's. Heap is bytes per put, at the sender and the receiver.");
    text.add("");
    text.add(
        LINE.formatted(
            "", "p50 us", "p99 us", "per second", "GB/s", "spread", "p50 x", "rate x", "heap"));
    for (Row row : rows) {
      text.add(row.name());
      row.entries().forEach(entry -> text.add(line(row, entry, results).stripTrailing()));
    }
    text.add("").add(TARGET.formatted("Target", "", "measured", "needs", "").stripTrailing());
    for (Verdict each : verdicts) {
      String needs = each.relation() + " " + number(each.bound());
      text.add(
          TARGET.formatted(
              each.row(), each.quantity(), number(each.measured()), needs, each.outcome()));
    }
    return text.toString();
  }

  private static String line(Row row, Entry entry, Results results) {
    Function<Metric, String> median = metric -> number(results.median(entry, metric));
    String problem = results.problem(entry);
    if (problem != null) {
      return "  %-24s%s".formatted(entry.label(), problem);
    }
    if (entry.plan().kind() == Case.IDLE) {
      return "  %-24s%s%% of a core at the sender, %s%% at the receiver"
          .formatted(
              entry.label(),
              median.apply(Metric.SENDER_CPU_PERCENT),
              median.apply(Metric.RECEIVER_CPU_PERCENT));
    }
    boolean ours = entry.label().equals(Entry.OURS);
    double spread = results.spread(entry, Metric.PER_SECOND);
    double senderHeap = results.median(entry, Metric.SENDER_HEAP_BYTES);
    double receiverHeap = results.median(entry, Metric.RECEIVER_HEAP_BYTES);
    return LINE.formatted(
        entry.label(),
        median.apply(Metric.P50_US),
        median.apply(Metric.P99_US),
        median.apply(Metric.PER_SECOND),
        median.apply(Metric.GB_PER_SECOND),
        Double.isNaN(spread) ? "-" : Math.round(100 * spread) + "%",
        ours ? "" : number(results.ratio(row, entry, Metric.P50_US)),
        ours ? "" : number(results.ratio(row, entry, Metric.PER_SECOND)),
        Double.isNaN(receiverHeap)
            ? ""
            : " " + Math.round(senderHeap) + "/" + Math.round(receiverHeap));
  }

  /// About three significant digits.
  private static String number(double value) {
    if (Double.isNaN(value)) {
      return "-";
    }
    int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
    return String.format(Locale.ROOT, "%,." + decimals + "f", value);
  }
}
