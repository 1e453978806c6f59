package io.tensorrelay.reactive.weights;

/// What a pause does to the requests that a server is generating for.
public enum PauseMode {
  /// Ends them.
  ABORT,
  /// Lets them finish first. For vLLM.
  WAIT,
  /// Freezes them, to go on under the new weights. Their caches are dropped, and computed again.
  /// For vLLM.
  KEEP
}
