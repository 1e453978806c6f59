package io.tensorrelay.benchmarks;

import java.util.Locale;
import org.jspecify.annotations.Nullable;

/// A run's result, for people and for programs.
record Report(
    Plan plan, String transport, String device, Figures figures, @Nullable Figures floor) {
  Report withFloor(Figures measured) {
    return new Report(plan, transport, device, figures, measured);
  }

  String toText() {
    StringBuilder text =
        new StringBuilder(
            String.format(
                Locale.ROOT,
                "%s on %s: %s, %d bytes, %d stream%s%n%-14s%12s%12s%14s%10s%n",
                transport,
                device,
                plan.kind(),
                plan.bytes(),
                plan.streams(),
                plan.streams() == 1 ? "" : "s",
                "",
                "p50 us",
                "p99 us",
                "per second",
                "GB/s"));
    text.append(row("TensorRelay", figures));
    if (floor != null) {
      text.append(row("native floor", floor));
      text.append(
          String.format(
              Locale.ROOT,
              "p50 is %.2fx the floor's, and throughput %.0f%% of it%n",
              p50Ratio(floor),
              100 * throughputRatio(floor)));
    }
    return text.toString();
  }

  private static String row(String name, Figures row) {
    return String.format(
        Locale.ROOT,
        "%-14s%12.2f%12.2f%,14.0f%10.3f%n",
        name,
        row.p50Nanos() / 1e3,
        row.p99Nanos() / 1e3,
        row.perSecond(),
        row.gbPerSecond());
  }

  String toJson() {
    String run =
        String.format(
            Locale.ROOT,
            "\"transport\":\"%s\",\"device\":\"%s\",\"case\":\"%s\",\"bytes\":%d,\"streams\":%d,%s",
            transport,
            device,
            plan.kind(),
            plan.bytes(),
            plan.streams(),
            members(figures));
    String ratios =
        floor == null
            ? ""
            : String.format(
                Locale.ROOT,
                ",\"floor\":{%s},\"p50_ratio\":%.4f,\"throughput_ratio\":%.4f",
                members(floor),
                p50Ratio(floor),
                throughputRatio(floor));
    return "{" + run + ratios + "}";
  }

  private static String members(Figures of) {
    return String.format(
        Locale.ROOT,
        "\"count\":%d,\"p50_us\":%.3f,\"p99_us\":%.3f,\"per_second\":%.3f,\"gb_per_second\":%.9f",
        of.count(),
        of.p50Nanos() / 1e3,
        of.p99Nanos() / 1e3,
        of.perSecond(),
        of.gbPerSecond());
  }

  private double p50Ratio(Figures base) {
    return (double) figures.p50Nanos() / base.p50Nanos();
  }

  private double throughputRatio(Figures base) {
    return figures.perSecond() / base.perSecond();
  }
}
