package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.soak.Operation.Fate;
import java.util.SplittableRandom;

/// What a sender is told to do with a run of operations.
enum Drill {
  /// A [Round], whose size is the plan's.
  MIXED(Round.MAX_OPERATIONS, true),
  STREAM_CANCEL(8, true),
  KEYED_RETRY(64, false),
  STREAM_CLOSE(8, true),
  ASYNC_COPY(16, false),
  SEND_WHOLE(32, true),
  CLEANUP(8, true),
  LEND(16, false),
  SAFE_RETRY(32, true),
  SEND_FAIL(16, true),
  STREAM_FAIL(8, true),
  SEND_CANCEL(8, true),
  DROP_HANDLES(12, false),
  RELAY_CLOSE(16, true);

  final int size;
  final boolean inPython;

  Drill(int size, boolean inPython) {
    this.size = size;
    this.inPython = inPython;
  }

  Operation operation(Plan plan, int id) {
    Operation usual = Operation.of(plan, id);
    SplittableRandom random = new SplittableRandom(usual.firstWord());
    return switch (this) {
      case MIXED -> usual;
      // Together they are more than a stream's receive budget.
      case DROP_HANDLES -> usual.with(1 << 20, Fate.LOSE);
      case KEYED_RETRY, SAFE_RETRY, SEND_WHOLE, SEND_FAIL ->
          usual.with((int) Operation.spread(random, 1, 128 << 10), Fate.KEEP);
      // Large enough that an overwrite can meet the copy.
      default -> usual.with((int) Operation.spread(random, 1024, 1 << 20), Fate.KEEP);
    };
  }
}
