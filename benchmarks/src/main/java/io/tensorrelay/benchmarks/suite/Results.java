package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Plan;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.DoubleStream;
import org.jspecify.annotations.Nullable;

/// The figures of every round, and why a contender has none.
final class Results {
  private record Trial(Contender contender, Plan plan) {}

  private final Map<Trial, List<Figures>> measured = new HashMap<>();
  private final Map<Contender, String> absent = new HashMap<>();
  private final Map<Trial, String> failed = new HashMap<>();

  private static Trial trialOf(Entry entry) {
    return new Trial(entry.contender(), entry.plan());
  }

  void add(Entry entry, Figures figures) {
    measured.computeIfAbsent(trialOf(entry), _ -> new ArrayList<>()).add(figures);
  }

  void markAbsent(Contender contender, String why) {
    absent.put(contender, "absent: " + why);
  }

  /// Also drops its earlier rounds, which cannot be trusted.
  void markFailed(Entry entry, String why) {
    measured.remove(trialOf(entry));
    failed.put(trialOf(entry), "failed: " + why.lines().findFirst().orElse(""));
  }

  boolean anyFailed() {
    return !failed.isEmpty();
  }

  @Nullable String problem(Entry entry) {
    return absent.getOrDefault(entry.contender(), failed.get(trialOf(entry)));
  }

  int rounds(Entry entry) {
    return measured.getOrDefault(trialOf(entry), List.of()).size();
  }

  /// The median over the rounds, or NaN.
  double median(Entry entry, Metric metric) {
    return Figures.median(DoubleStream.of(sorted(entry, metric)).boxed().toList());
  }

  /// The range of the rounds as a share of their median, or NaN without two rounds.
  double spread(Entry entry, Metric metric) {
    double[] sorted = sorted(entry, metric);
    return sorted.length < 2
        ? Double.NaN
        : (sorted[sorted.length - 1] - sorted[0]) / median(entry, metric);
  }

  /// TensorRelay's median over that of another entry of the row.
  double ratio(Row row, Entry other, Metric metric) {
    return median(row.entries().getFirst(), metric) / median(other, metric);
  }

  private double[] sorted(Entry entry, Metric metric) {
    return measured.getOrDefault(trialOf(entry), List.of()).stream()
        .mapToDouble(figures -> figures.get(metric))
        .sorted()
        .toArray();
  }
}
