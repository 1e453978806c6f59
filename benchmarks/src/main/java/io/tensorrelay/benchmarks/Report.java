package io.tensorrelay.benchmarks;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Plan;
import java.util.Locale;
import java.util.StringJoiner;
import org.jspecify.annotations.Nullable;

/// The result of one case, for people and for programs.
record Report(Plan plan, Figures figures, @Nullable Figures floor) {
  String toText() {
    StringJoiner text = new StringJoiner("\n");
    text.add(
        "%s on %s: %s, %s%s bytes, %s stream%s"
            .formatted(
                figures.text("transport"),
                figures.text("device"),
                plan.kind(),
                plan.kind() == Case.PAGES ? plan.pages() + " of " : "",
                plan.bytes(),
                plan.streams(),
                plan.streams() == 1 ? "" : "s"));
    if (plan.kind() == Case.IDLE) {
      return text.add(cpu()).toString();
    }
    text.add("%-14s%12s%12s%14s%10s".formatted("", "p50 us", "p99 us", "per second", "GB/s"));
    text.add(row("TensorRelay", figures));
    if (floor != null) {
      text.add(row("native floor", floor));
      text.add(
          String.format(
              Locale.ROOT,
              hasLatency(floor)
                  ? "p50 is %.2fx the floor's, and throughput %.0f%% of it"
                  : "throughput is %2$.0f%% of the floor's",
              ratio(floor, Metric.P50_US),
              100 * ratio(floor, Metric.PER_SECOND)));
    }
    if (figures.metrics().containsKey(Metric.RECEIVER_HEAP_BYTES)) {
      text.add(
          String.format(
              Locale.ROOT,
              "heap per put: %.0f B at the sender, %.0f B at the receiver",
              figures.get(Metric.SENDER_HEAP_BYTES),
              figures.get(Metric.RECEIVER_HEAP_BYTES)));
    }
    if (plan.kind() == Case.PARKED) {
      text.add(cpu());
    }
    return text.toString();
  }

  private String cpu() {
    return String.format(
        Locale.ROOT,
        "%.2f%% of a core at the sender, %.2f%% at the receiver",
        figures.get(Metric.SENDER_CPU_PERCENT),
        figures.get(Metric.RECEIVER_CPU_PERCENT));
  }

  private static String row(String name, Figures row) {
    return String.format(
            Locale.ROOT,
            "%-14s%12.2f%12.2f%,14.0f%10.3f",
            name,
            row.get(Metric.P50_US),
            row.get(Metric.P99_US),
            row.get(Metric.PER_SECOND),
            row.get(Metric.GB_PER_SECOND))
        .replace("NaN", "   ");
  }

  private static boolean hasLatency(Figures of) {
    return of.metrics().containsKey(Metric.P50_US);
  }

  String toJson() {
    String run =
        String.format(
            Locale.ROOT,
            "\"transport\":\"%s\",\"device\":\"%s\",\"case\":\"%s\",\"bytes\":%d,\"pages\":%d,\"streams\":%d,%s",
            figures.text("transport"),
            figures.text("device"),
            plan.kind(),
            plan.bytes(),
            plan.pages(),
            plan.streams(),
            members(figures));
    String ratios =
        floor == null
            ? ""
            : String.format(
                Locale.ROOT,
                ",\"floor\":{%s},%s\"throughput_ratio\":%.4f",
                members(floor),
                hasLatency(floor)
                    ? String.format(Locale.ROOT, "\"p50_ratio\":%.4f,", ratio(floor, Metric.P50_US))
                    : "",
                ratio(floor, Metric.PER_SECOND));
    return "{" + run + ratios + "}";
  }

  private static String members(Figures of) {
    StringJoiner members =
        new StringJoiner(",").add("\"count\":" + of.reported().getOrDefault("count", "0"));
    of.metrics()
        .forEach((metric, value) ->
            members.add(String.format(Locale.ROOT, "\"%s\":%.9f", metric, value)));
    return members.toString();
  }

  private double ratio(Figures base, Metric metric) {
    return figures.get(metric) / base.get(metric);
  }
}
