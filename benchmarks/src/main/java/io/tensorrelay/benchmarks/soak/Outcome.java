package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import java.util.List;

/// How an operation ended for its sender. It is reported as a letter and the receiver's rank.
enum Outcome {
  /// Completed, to a rank that may have cancelled its `get`.
  COMPLETED,
  /// Completed, so its receiver must report it, unless that is restarted first.
  CONFIRMED,
  CANCELLED,
  /// Cancelled with an error which says that it has not arrived.
  CANCELLED_UNSENT,
  TIMED_OUT,
  /// Timed out with an error which says that it has not arrived.
  TIMED_OUT_UNSENT,
  FAILED,
  /// Failed with an error which says that it has not arrived.
  FAILED_UNSENT,
  HUNG;

  private static final List<Outcome> ALL = List.of(values());

  /// `cancelled` says whether either side had asked for that.
  static Outcome ofError(Operation operation, Throwable error, boolean cancelled) {
    if (!(error instanceof RelayException failure)) {
      Line.WRONG.say("put " + operation.id() + " failed with " + error);
      return FAILED;
    }
    if (cancelled && !(failure instanceof PeerLostException)) {
      return failure.mayHaveArrived() ? CANCELLED : CANCELLED_UNSENT;
    }
    if (failure instanceof RelayTimeoutException) {
      return failure.mayHaveArrived() ? TIMED_OUT : TIMED_OUT_UNSENT;
    }
    return failure.mayHaveArrived() ? FAILED : FAILED_UNSENT;
  }

  boolean isUnsent() {
    return this == CANCELLED_UNSENT || this == TIMED_OUT_UNSENT || this == FAILED_UNSENT;
  }

  static Outcome ofLetter(char letter) {
    return ALL.get(letter - 'a');
  }

  char letter() {
    return (char) ('a' + ALL.indexOf(this));
  }
}
