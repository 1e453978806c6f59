package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Sizes;
import java.util.List;

/// Contenders that are compared with each other. TensorRelay comes first.
///
/// @param route where and how it runs, such as `host shm`
/// @param maxRounds how often it is worth repeating
record Row(String route, String title, int maxRounds, List<Entry> entries) {
  String name() {
    return route + " " + title;
  }

  Plan plan() {
    return entries.getFirst().plan();
  }

  boolean needsGpu() {
    return route.startsWith("gpu ");
  }

  /// Whether it is one size in a sweep of this case.
  boolean sweeps(Case kind) {
    return title.equals(kind + " " + Sizes.format(plan().bytes()));
  }
}
