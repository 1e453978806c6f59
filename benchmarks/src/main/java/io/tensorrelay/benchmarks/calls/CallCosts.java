package io.tensorrelay.benchmarks.calls;

import io.tensorrelay.benchmarks.harness.Figures;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// What one library's trial measured, or the ratios of two.
///
/// @param p50Us of the time from a message's tick until the gateway has it
/// @param jvmCpuUs for each message, on all threads
record CallCosts(double p50Us, double p99Us, double jvmCpuUs, double pythonCpuUs) {
  static CallCosts of(Figures figures) {
    double messages = Double.parseDouble(figures.text("messages"));
    return new CallCosts(
        micros(figures, "p50"),
        micros(figures, "p99"),
        micros(figures, "jvm") / messages,
        micros(figures, "python") / messages);
  }

  private static double micros(Figures figures, String key) {
    return Double.parseDouble(figures.text(key)) / 1e3;
  }

  CallCosts over(CallCosts base) {
    return new CallCosts(
        p50Us / base.p50Us,
        p99Us / base.p99Us,
        jvmCpuUs / base.jvmCpuUs,
        pythonCpuUs / base.pythonCpuUs);
  }

  String toRow(String name) {
    return String.format(
        Locale.ROOT, "%-14s%14.2f%14.2f%14.2f%15.2f", name, p50Us, p99Us, jvmCpuUs, pythonCpuUs);
  }

  /// As members of a JSON object, whose names end in `suffix`. A ratio to zero is left out.
  String toMembers(String suffix) {
    return Stream.of(
            Map.entry("p50", p50Us),
            Map.entry("p99", p99Us),
            Map.entry("jvm_cpu", jvmCpuUs),
            Map.entry("python_cpu", pythonCpuUs))
        .filter(member -> Double.isFinite(member.getValue()))
        .map(member ->
            String.format(
                Locale.ROOT, "\"%s_%s\":%.4f", member.getKey(), suffix, member.getValue()))
        .collect(Collectors.joining(","));
  }
}
