package io.tensorrelay.benchmarks.soak;

import org.jspecify.annotations.Nullable;

/// What a worker tells the coordinator, as one line of its output. It is written at once, so that
/// no count dies with a process.
enum Line {
  /// The process has opened its device, and has no relay.
  WARM,
  JOINED,
  /// A round's first id, and an [Outcome] for each operation.
  SENT,
  /// The ids of tensors that arrived and were checked.
  ARRIVED,
  /// Counts of each [Activity], as `NAME=N`.
  COUNTED,
  /// A tensor whose handle is about to be dropped on purpose, as the log will describe it.
  DROPPED,
  /// The rank has its group and its symmetric memory.
  GROUPED,
  /// It has closed them. The text is the error that ended its steps, if one did.
  UNGROUPED,
  WRONG,
  HUNG,
  LEAKED,
  /// A `Usage`.
  MEASURED;

  private static final String MARK = "soak:";

  void say(Object text) {
    System.out.println(MARK + name() + " " + text);
  }

  /// The kind of a line, or null if it is a log's or a library's.
  static @Nullable Line kindOf(String line) {
    return line.startsWith(MARK) ? valueOf(line.substring(MARK.length(), line.indexOf(' '))) : null;
  }

  static String textOf(String line) {
    return line.substring(line.indexOf(' ') + 1);
  }
}
