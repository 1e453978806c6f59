package io.tensorrelay.benchmarks.soak;

import java.util.List;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicLongArray;

/// A kind of thing that a run does. The report has a count of each, to show that it happened.
enum Activity {
  PUTS,
  PREPARED_PUTS,
  /// Calls of `lend`, which some links answer with a copy.
  LOANS,
  PUT_CANCELS,
  GET_CANCELS,
  STREAM_CANCELS,
  STREAM_FAILS,
  STREAM_CLOSES,
  CLEANUPS,
  RELAY_CLOSES,
  WHOLE_SENDS,
  FAILED_SENDS,
  CANCELLED_SENDS,
  /// Streams whose receiver saw a normal end.
  STREAM_ENDS,
  /// Waits in `nextTensor` that timed out.
  POLL_TIMEOUTS,
  /// Sources that were written straight after a cancel or a timeout.
  OVERWRITES,
  /// Those for which `copyFrom` threw instead.
  OVERWRITES_REFUSED,
  SAFE_RETRIES,
  KEYED_RETRIES,
  /// Keyed puts that completed as duplicates.
  KEYED_DUPLICATES,
  KEY_MISMATCHES,
  ASYNC_COPIES,
  HANDLES_DROPPED,
  HANDLES_RECLAIMED,
  GROUPS,
  /// Groups that lost a member to a kill.
  GROUPS_BROKEN,
  ALL_REDUCES,
  ALL_GATHERS,
  GROUP_SENDS,
  GROUP_RECEIVE_RETRIES,
  GROUP_SEND_CANCELS,
  BROADCAST_CANCELS,
  GROUP_REFUSALS,
  SYMMETRIC_PUTS,
  SYMMETRIC_GETS,
  SYMMETRIC_PUT_CANCELS,
  SYMMETRIC_WAIT_TIMEOUTS,
  /// As for puts, after a cancel in a group or on symmetric memory.
  GROUP_OVERWRITES,
  GROUP_OVERWRITES_REFUSED,
  PYTHON_PUTS,
  PYTHON_RECEIVES,
  PYTHON_PUT_CANCELS,
  PYTHON_STREAM_CANCELS,
  PYTHON_SENDS,
  PYTHON_OVERWRITES,
  PYTHON_SAFE_RETRIES,
  /// Made by a Java rank, since the Python peer's own puts have no keys.
  KEYED_RETRIES_TO_PYTHON,
  PYTHON_RELAY_CLOSES,
  PYTHON_KILLS;

  private static final List<Activity> ALL = List.of(values());
  private static final AtomicLongArray UNREPORTED = new AtomicLongArray(ALL.size());

  String label() {
    return name().toLowerCase(Locale.ROOT);
  }

  void count() {
    count(1);
  }

  void count(long times) {
    UNREPORTED.addAndGet(ALL.indexOf(this), times);
  }

  /// Tells the coordinator what this process has counted since the last call.
  static void report() {
    StringBuilder counts = new StringBuilder();
    for (int i = 0; i < ALL.size(); i++) {
      long count = UNREPORTED.getAndSet(i, 0);
      if (count > 0) {
        counts.append(ALL.get(i)).append('=').append(count).append(' ');
      }
    }
    if (!counts.isEmpty()) {
      Line.COUNTED.say(counts);
    }
  }
}
