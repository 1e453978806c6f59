package io.tensorrelay.tensor;

/// A point in the caller's GPU work that a transfer or a release must wait for.
///
/// A stream that is being captured is an [IllegalStateException], and so is the legacy stream,
/// handle 0 or 1, while a blocking stream is captured. The per-thread default stream on another
/// thread, or on a virtual one, is an [IllegalArgumentException].
public sealed interface DeviceOrder {
  /// Everything queued on this `CUstream` so far. Handle 0 is the default stream.
  ///
  /// Handle 2 is the per-thread default stream of the platform thread that calls this. An operation
  /// that starts on another thread, as those of a `send` may, refuses that order: give it an
  /// [#event].
  static DeviceOrder stream(long handle) {
    return handle == CudaStream.PER_THREAD ? CudaStream.OF_THREAD.get() : new CudaStream(handle);
  }

  /// The latest recording of this `CUevent`. Keep the event as it is until the wait is over, which
  /// for a put or a get it also is once that has failed or is cancelled. A group's operation may
  /// run despite a cancel, so keep its event until a later one has completed or the group has
  /// ended.
  static DeviceOrder event(long handle) {
    if (handle == 0) {
      throw new IllegalArgumentException("the event handle is null");
    }
    return new CudaEvent(handle);
  }

  /// A stream of the GPU's primary context.
  record CudaStream(long handle) implements DeviceOrder {
    /// `CU_STREAM_PER_THREAD`, which means another stream on each thread.
    public static final long PER_THREAD = 2;

    /// Each thread has its own instance, whose identity says which thread's stream is meant.
    private static final ThreadLocal<CudaStream> OF_THREAD =
        ThreadLocal.withInitial(() -> new CudaStream(PER_THREAD));

    /// Whether, on the calling thread, the handle means the stream that this order was made for.
    @SuppressWarnings("ReferenceEquality")
    public boolean isValidOnThisThread() {
      return handle != PER_THREAD
          || (!Thread.currentThread().isVirtual() && OF_THREAD.get() == this);
    }
  }

  /// An event of the GPU's primary context.
  record CudaEvent(long handle) implements DeviceOrder {}
}
