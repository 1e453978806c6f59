package io.tensorrelay.reactive.weights;

/// How far a push has come on every server.
///
/// @param buckets how many every server has loaded
/// @param bytes the size of their tensors
public record PushProgress(
    Stage stage, int buckets, int totalBuckets, long bytes, long totalBytes) {
  /// In the order in which they are signalled.
  public enum Stage {
    /// The model is sound, and its first bucket is on the GPU if it needs one. No server has been
    /// asked anything.
    CHECKED,
    /// The servers have joined the group. With the plug-in, they hold the weights, which fit.
    JOINED,
    /// The servers are paused, and expect weights.
    PAUSED,
    /// The servers have loaded one more bucket.
    LOADED,
    /// The servers generate with the new weights.
    RESUMED
  }
}
