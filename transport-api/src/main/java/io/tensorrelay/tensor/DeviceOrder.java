package io.tensorrelay.tensor;

/// A point in the caller's GPU work that a transfer or a release must wait for.
public sealed interface DeviceOrder {
  /// Everything queued on this `CUstream` so far. Handle 0 is the default stream.
  static DeviceOrder stream(long handle) {
    return new CudaStream(handle);
  }

  /// The latest recording of this `CUevent`. Keep the event as it is until the wait is over.
  static DeviceOrder event(long handle) {
    if (handle == 0) {
      throw new IllegalArgumentException("the event handle is null");
    }
    return new CudaEvent(handle);
  }

  /// A stream of the GPU's primary context.
  record CudaStream(long handle) implements DeviceOrder {}

  /// An event of the GPU's primary context.
  record CudaEvent(long handle) implements DeviceOrder {}
}
