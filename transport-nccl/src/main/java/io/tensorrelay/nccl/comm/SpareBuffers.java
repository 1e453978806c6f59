package io.tensorrelay.nccl.comm;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/// Device buffers of one size. They are kept for the next channel, because freeing one would have
/// to wait for all the others. Thread-safe.
final class SpareBuffers {
  private final Queue<Long> spare = new ConcurrentLinkedQueue<>();
  private final Gpu gpu;
  private final long bytes;

  SpareBuffers(Gpu gpu, long bytes) {
    this.gpu = gpu;
    this.bytes = bytes;
  }

  long take() {
    Long kept = spare.poll();
    long buffer = kept != null ? kept : gpu.allocate(bytes);
    if (buffer == 0) {
      throw new NativeFailureException(gpu.device() + " has no room for an NCCL channel's buffers");
    }
    return buffer;
  }

  /// Takes back a buffer that no kernel will touch again.
  void give(long buffer) {
    spare.add(buffer);
  }
}
