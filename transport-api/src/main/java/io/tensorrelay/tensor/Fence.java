package io.tensorrelay.tensor;

/// A captured [DeviceOrder]. Thread-safe, and neither method waits for the device.
public interface Fence extends AutoCloseable {
  /// Whether the device has passed this point.
  ///
  /// @throws io.tensorrelay.error.NativeFailureException if the work before it failed, or the
  ///   device cannot tell. That never means that the work has ended
  boolean isDone();

  /// Frees the fence, done or not. From then on it leaves the caller's event alone, and [#isDone()]
  /// keeps its last answer. Safe to repeat.
  @Override
  void close();
}
