package io.tensorrelay.reactive.wire;

/// The connection that says whether a peer is still there, and wakes it. For the loop's thread.
public interface Lifeline {
  /// Whether the peer has ended its output or exited, and all that it sent has been read.
  boolean hasEnded();

  /// Ends this side's output: behind what was written if `drain`, or else at once.
  void endOutput(boolean drain);

  /// Frees the connection. Safe to repeat.
  void close();
}
