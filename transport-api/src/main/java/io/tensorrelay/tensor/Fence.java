package io.tensorrelay.tensor;

/// A captured [DeviceOrder]. One thread at a time may use it, and neither method waits.
public interface Fence extends AutoCloseable {
  /// Whether the device has passed this point.
  ///
  /// @throws io.tensorrelay.error.NativeFailureException if the work before it failed, or the
  ///   device cannot tell. That never means that the work has ended
  boolean isDone();

  /// Frees the fence, done or not.
  @Override
  void close();
}
