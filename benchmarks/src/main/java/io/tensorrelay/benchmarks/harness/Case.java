package io.tensorrelay.benchmarks.harness;

import java.util.Locale;

/// The kinds of exchange that can be timed.
public enum Case {
  /// One put at a time, each from the last one's completion on the relay's thread. Rates count only
  /// the time in puts. Host tensors from 64 MiB up go as in `BLOCK`, so that rewriting them does
  /// not hold that thread.
  LATENCY,
  /// `send`, with up to 127 tensors or 64 MiB under way on each stream, and two tensors at least.
  /// On the host `send` itself stops at 8 MiB. Rates are by the clock, and percentiles include the
  /// wait behind other tensors.
  ///
  /// A tensor is timed from its emission, so the percentiles leave out a crowd's wait in line.
  STREAM,
  /// One put of random distinct pages into other such pages, in pools of twice that size. Both
  /// sides call `select` inside the timed span.
  PAGES,
  /// One put at a time from another thread, until `block()` returns.
  BLOCK,
  /// As `BLOCK`, after a pause in which both relays park. It also reports each process's CPU time,
  /// as `IDLE` does. On `shm` its floor sleeps on a futex.
  PARKED,
  /// As `BLOCK`, with a new tensor for each put, of a size drawn evenly up to `--bytes`. On a GPU
  /// only the sizes are checked, since writing each would cost a context switch.
  VARIED,
  /// As `BLOCK`, from GPU memory that the relay knows only by `wrap`.
  WRAPPED,
  /// As `LATENCY`, with `lend` and `borrow`.
  LEND,
  /// As `LATENCY`, from the launch of a kernel that writes the source.
  KERNEL,
  /// A 128 B put about every 250 µs, whether or not the last has completed, while another stream
  /// moves large tensors. A third thread rewrites those on the host.
  BESIDE,
  /// Nothing moves. It reports each process's CPU time, as `sender_cpu_percent` and
  /// `receiver_cpu_percent` of a core.
  IDLE,
  /// One collective of `float32` at a time, as are the next three, until rank 0 has its result of
  /// `--bytes`. The last rank is the root. Inputs rotate among four buffers, and every rank checks
  /// the first and the last result in full.
  ALL_REDUCE,
  BROADCAST,
  ALL_GATHER,
  ALL_TO_ALL,
  /// One put with a signal at a time, into symmetric memory of `shm` or `cuda-ipc`. The receiver
  /// checks the last in full.
  SIGNAL,
  /// A signal, until the answer that the receiver asked for beforehand. That is posted once its
  /// wait has passed.
  ROUND_TRIP,
  /// `send` at a round trip of 50 ms, beside a plain socket.
  LONG_LINK,
  /// `send` from a rank that has many idle peers, beside one that has none.
  IDLE_PEERS,
  /// Streaming calls from a JVM to a Python worker, on services and on gRPC.
  CALLS,
  /// A decode loop in Python, which sends a row to each of a JVM's calls at every step.
  DECODE;

  /// Whether one side is a Python worker.
  public boolean hasWorker() {
    return this == CALLS || this == DECODE;
  }

  public boolean comparesLinks() {
    return this == LONG_LINK || this == IDLE_PEERS;
  }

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
