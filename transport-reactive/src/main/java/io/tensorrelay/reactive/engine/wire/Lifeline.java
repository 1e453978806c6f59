package io.tensorrelay.reactive.engine.wire;

/// The connection that says whether a peer is still there, and wakes it. For the loop's thread.
public interface Lifeline {
  /// Sets what runs when bytes, a ring of the doorbell or the end of input have come.
  void onInput(Runnable action);

  /// Whether the peer has ended its output or exited, and all that it sent has been read.
  boolean hasEnded();

  /// Ends this side's output: behind what was written if `drain`, or else at once.
  void endOutput(boolean drain);

  /// Frees the connection. Safe to repeat.
  void close();
}
