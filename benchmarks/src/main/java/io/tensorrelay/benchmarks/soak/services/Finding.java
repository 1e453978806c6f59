package io.tensorrelay.benchmarks.soak.services;

import java.util.Locale;

/// What fails a run. A process prints each at once, so that none dies with it.
enum Finding {
  WRONG,
  HUNG,
  RUN_TWICE,
  LEAKED;

  String label() {
    return name().toLowerCase(Locale.ROOT);
  }

  /// What its line starts with.
  String mark() {
    return "soak:" + name() + " ";
  }

  void say(String text) {
    System.out.println(mark() + text);
  }
}
