package io.tensorrelay.benchmarks.harness;

import java.util.Locale;

/// The kinds of exchange that can be timed.
public enum Case {
  /// One put at a time, each from the last one's completion.
  LATENCY,
  /// A pipeline.
  STREAM,
  /// One put of scattered pages at a time.
  PAGES,
  /// One put at a time, with `block()` from a thread of the application.
  BLOCK,
  /// As `BLOCK`, after a pause in which both relays park.
  PARKED,
  /// As `BLOCK`, with a new tensor of a random size for each put.
  VARIED,
  /// As `LATENCY`, with tensors that are lent.
  LEND,
  /// As `LATENCY`, with a kernel that writes the source before each put.
  KERNEL,
  /// Small puts at a steady pace, beside a stream of large ones.
  BESIDE,
  /// An open stream with no traffic.
  IDLE,
  /// One collective of a group at a time, as are the next three.
  ALL_REDUCE,
  BROADCAST,
  ALL_GATHER,
  ALL_TO_ALL,
  /// One put with a signal at a time, into symmetric memory.
  SIGNAL,
  /// A signal and the other rank's answering one.
  ROUND_TRIP,
  /// Streaming calls from a JVM to a Python worker, on services and on gRPC.
  CALLS;

  public boolean isSymmetric() {
    return this == SIGNAL || this == ROUND_TRIP;
  }

  public boolean isCollective() {
    return this == ALL_REDUCE || this == BROADCAST || this == ALL_GATHER || this == ALL_TO_ALL;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
