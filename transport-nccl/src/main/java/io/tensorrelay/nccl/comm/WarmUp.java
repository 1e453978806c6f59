package io.tensorrelay.nccl.comm;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;

/// Connects a new channel in both directions, and checks what arrives. Thread-safe.
///
/// NCCL connects and loads kernels on first use, blocking until the peer does the same. One small
/// and one large exchange use both of its protocols and all of its channels.
final class WarmUp {
  private static final int SMALL_BYTES = 256;
  private static final int LARGE_BYTES = 4 << 20;
  private static final int BYTES = SMALL_BYTES + LARGE_BYTES;
  private static final Duration LIMIT = Duration.ofSeconds(60);
  private static final long POLL_NS = 200_000;

  private final Gpu gpu;
  private final SpareBuffers buffers;

  WarmUp(Gpu gpu) {
    this.gpu = gpu;
    this.buffers = new SpareBuffers(gpu, 2L * BYTES);
  }

  /// On failure the buffer is given up, since a kernel may still write to it.
  void run(NcclChannel channel, int rank, int peer) {
    long outgoing = buffers.take();
    long incoming = outgoing + BYTES;
    gpu.write(outgoing, pattern(rank));
    gpu.write(incoming, MemorySegment.ofArray(new byte[BYTES]));

    channel.exchange(outgoing + LARGE_BYTES, incoming + LARGE_BYTES, SMALL_BYTES);
    channel.exchange(outgoing, incoming, LARGE_BYTES);
    awaitDrained(channel);

    MemorySegment received = MemorySegment.ofArray(new byte[BYTES]);
    gpu.read(incoming, received);
    long wrong = received.mismatch(pattern(peer));
    if (wrong >= 0) {
      throw new NativeFailureException("NCCL's warm-up delivered wrong data at byte " + wrong);
    }
    buffers.give(outgoing);
  }

  private static void awaitDrained(NcclChannel channel) {
    long startNs = System.nanoTime();
    while (!channel.hasDrained()) {
      channel.checkHealth();
      if (System.nanoTime() - startNs > LIMIT.toNanos()) {
        throw new NativeFailureException(
            "NCCL's warm-up did not finish within " + LIMIT.toSeconds() + " s");
      }
      LockSupport.parkNanos(POLL_NS);
    }
  }

  private static MemorySegment pattern(int rank) {
    byte[] bytes = new byte[BYTES];
    new SplittableRandom(rank).nextBytes(bytes);
    return MemorySegment.ofArray(bytes);
  }
}
