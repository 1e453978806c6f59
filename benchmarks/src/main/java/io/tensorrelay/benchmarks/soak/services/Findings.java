package io.tensorrelay.benchmarks.soak.services;

import java.util.EnumMap;
import java.util.Map;
import java.util.function.Consumer;

/// Counts what fails a run, and logs the first of each kind. Thread-safe.
final class Findings {
  private static final int MAX_LOGGED = 10;

  private final Map<Finding, Long> counts = new EnumMap<>(Finding.class);
  private final Consumer<String> log;

  Findings(Consumer<String> log) {
    this.log = log;
  }

  synchronized void add(Finding kind, String text) {
    if (counts.merge(kind, 1L, Long::sum) <= MAX_LOGGED) {
      log.accept(kind.label() + ": " + text);
    }
  }

  /// Takes a line of a process that is no answer.
  synchronized void onLine(String process, String line) {
    for (Finding kind : Finding.values()) {
      if (line.startsWith(kind.mark())) {
        add(kind, process + ": " + line.substring(kind.mark().length()));
        return;
      }
    }
    if (line.contains("never closed")) {
      add(Finding.LEAKED, process + ": " + line);
    } else if (!line.endsWith("its connection ended")) {
      // Each kill causes that warning.
      log.accept(process + ": " + line);
    }
  }

  synchronized long count(Finding kind) {
    return counts.getOrDefault(kind, 0L);
  }

  synchronized boolean isEmpty() {
    return counts.isEmpty();
  }
}
