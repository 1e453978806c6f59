package io.tensorrelay.benchmarks.soak;

import java.util.List;

/// How an operation ended for its sender. A round is reported as one letter for each.
enum Outcome {
  /// Completed, to a rank that may be killed or may have dropped it.
  COMPLETED,
  /// Completed, so its receiver must report it.
  CONFIRMED,
  CANCELLED,
  TIMED_OUT,
  /// Timed out with an error which says that it has not arrived.
  TIMED_OUT_UNSENT,
  FAILED,
  /// Failed with an error which says that it has not arrived.
  FAILED_UNSENT,
  HUNG;

  private static final List<Outcome> ALL = List.of(values());

  static Outcome ofLetter(char letter) {
    return ALL.get(letter - 'a');
  }

  char letter() {
    return (char) ('a' + ALL.indexOf(this));
  }
}
