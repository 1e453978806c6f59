package io.tensorrelay.benchmarks.soak;

import java.util.ArrayList;
import java.util.List;

/// The handles that one process has dropped on purpose. Each excuses one line of its log.
final class DroppedHandles {
  private final List<String> expected = new ArrayList<>();

  /// Whether a line is the library's report of a lost tensor, group or symmetric memory.
  static boolean isReport(String line) {
    return line.contains("never closed");
  }

  void add(String tensor) {
    expected.add("Tensor " + tensor + " was never closed. Its memory is reclaimed.");
  }

  /// Whether a report is of one of these handles, and the first of it.
  boolean excuse(String report) {
    return expected.stream()
        .filter(report::endsWith)
        .findFirst()
        .map(expected::remove)
        .orElse(false);
  }
}
