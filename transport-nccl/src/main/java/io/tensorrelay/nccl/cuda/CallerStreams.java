package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;

/// Refuses streams of the application's that would take our work to the wrong place.
final class CallerStreams {
  private CallerStreams() {}

  static IllegalArgumentException perThread(String where) {
    return new IllegalArgumentException(
        "the per-thread default stream (handle 2) is another stream on each thread, and "
            + where
            + ": use a stream from cuStreamCreate, or record an event and give DeviceOrder.event");
  }

  /// Needs a current context.
  static void checkNotCapturing(Driver driver, long stream) {
    if (driver.isCapturing(stream)) {
      throw new IllegalStateException(
          "stream 0x"
              + Long.toHexString(stream)
              + " is part of a CUDA graph capture, which cannot include or order a transfer: end the capture first");
    }
  }
}
