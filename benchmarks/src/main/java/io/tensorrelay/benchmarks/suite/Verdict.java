package io.tensorrelay.benchmarks.suite;

/// A target and what was measured for it.
///
/// @param measured NaN if something that it needs was absent or failed
/// @param relation `<=`, `<`, `>=` or `>`
record Verdict(String row, String quantity, double measured, String relation, double bound) {
  String outcome() {
    if (Double.isNaN(measured) || Double.isNaN(bound)) {
      return "not measured";
    }
    boolean beyond = relation.startsWith("<") ? measured < bound : measured > bound;
    return beyond || (relation.endsWith("=") && measured == bound) ? "met" : "not met";
  }
}
