package io.tensorrelay.nccl.comm;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentLinkedQueue;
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

  /// Kept for the next channel, because freeing would have to wait for all the others.
  private final Queue<Long> spareBuffers = new ConcurrentLinkedQueue<>();

  WarmUp(Gpu gpu) {
    this.gpu = gpu;
  }

  /// On failure the buffer is given up, since a kernel may still write to it.
  void run(NcclChannel channel, int rank, int peer) {
    long outgoing = takeBuffer();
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
    spareBuffers.add(outgoing);
  }

  private long takeBuffer() {
    Long spare = spareBuffers.poll();
    long buffer = spare != null ? spare : gpu.allocate(2L * BYTES);
    if (buffer == 0) {
      throw new NativeFailureException(gpu.device() + " has no room for NCCL's warm-up");
    }
    return buffer;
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
