package io.tensorrelay.benchmarks.harness;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;

/// What a trial measured, as its processes reported it.
///
/// @param bytes the size of one timed transfer
public record Figures(long bytes, Map<String, String> reported) {
  /// The median of several rounds, or NaN of none.
  public static double median(List<Double> rounds) {
    List<Double> sorted = rounds.stream().sorted().toList();
    int count = sorted.size();
    return count == 0 ? Double.NaN : (sorted.get((count - 1) / 2) + sorted.get(count / 2)) / 2;
  }

  /// The metrics that apply to the trial.
  public Map<Metric, Double> metrics() {
    Map<Metric, Double> metrics = new EnumMap<>(Metric.class);
    if (reported.containsKey("count")) {
      double perSecond = number("count") * 1e9 / number("nanos");
      metrics.put(Metric.PER_SECOND, perSecond);
      metrics.put(Metric.GB_PER_SECOND, perSecond * bytes / 1e9);
    }
    if (reported.containsKey("p50")) {
      metrics.put(Metric.P50_US, number("p50") / 1e3);
      metrics.put(Metric.P99_US, number("p99") / 1e3);
    }
    for (Metric metric : Metric.values()) {
      if (reported.containsKey(metric.toString())) {
        metrics.put(metric, number(metric.toString()));
      }
    }
    return metrics;
  }

  /// A metric, or NaN if it does not apply.
  public double get(Metric metric) {
    return metrics().getOrDefault(metric, Double.NaN);
  }

  /// How long the JIT compilers of both sides worked during the trial and just after it.
  public Duration compiling() {
    return Duration.ofMillis(
        Long.parseLong(reported.getOrDefault("compiling0", "0"))
            + Long.parseLong(reported.getOrDefault("compiling1", "0")));
  }

  public String text(String key) {
    return requireNonNull(reported.get(key), key);
  }

  private double number(String key) {
    return Double.parseDouble(text(key));
  }
}
