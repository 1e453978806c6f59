package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.MemorySegment;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.function.Consumer;

/// Blocking copies between a GPU and any segment. Thread-safe.
///
/// They go through two pinned buffers, one filled while the other moves. Only Java touches the
/// caller's segment, on the caller's thread, so it may be on the heap, confined, or closed midway.
final class HostCopier {
  private static final long CHUNK_BYTES = 4 << 20;
  private static final int MAX_LANES = 4;

  private record Lane(long stream, MemorySegment buffers) {
    MemorySegment bufferFor(long offset, long total) {
      return buffers.asSlice(offset % (2 * CHUNK_BYTES), Math.min(CHUNK_BYTES, total - offset));
    }
  }

  private final Driver driver;
  private final PrimaryContext context;
  private final Semaphore permits = new Semaphore(MAX_LANES);
  private final Queue<Lane> idle = new ConcurrentLinkedQueue<>();

  HostCopier(Driver driver, PrimaryContext context) {
    this.driver = driver;
    this.context = context;
  }

  void write(long address, MemorySegment source) {
    long total = source.byteSize();
    withLane(lane -> {
      for (long offset = 0; offset < total; offset += CHUNK_BYTES) {
        MemorySegment buffer = lane.bufferFor(offset, total);
        MemorySegment.copy(source, offset, buffer, 0, buffer.byteSize());
        copyAfterPrevious(lane, address + offset, buffer.address(), buffer.byteSize());
      }
    });
  }

  void read(long address, MemorySegment destination) {
    long total = destination.byteSize();
    withLane(lane -> {
      fetch(lane, address, 0, total);
      for (long offset = 0; offset < total; offset += CHUNK_BYTES) {
        fetch(lane, address, offset + CHUNK_BYTES, total);
        MemorySegment buffer = lane.bufferFor(offset, total);
        MemorySegment.copy(buffer, 0, destination, offset, buffer.byteSize());
      }
    });
  }

  /// Waits for the previous chunk, and starts the one at `offset` if there is one.
  private void fetch(Lane lane, long address, long offset, long total) {
    if (offset < total) {
      MemorySegment buffer = lane.bufferFor(offset, total);
      copyAfterPrevious(lane, buffer.address(), address + offset, buffer.byteSize());
    } else {
      drain(lane);
    }
  }

  private void copyAfterPrevious(Lane lane, long destination, long source, long bytes) {
    context.run(() -> {
      driver.synchronize(lane.stream());
      driver.copy(destination, source, bytes, lane.stream());
    });
  }

  private void drain(Lane lane) {
    context.run(() -> driver.synchronize(lane.stream()));
  }

  private void withLane(Consumer<Lane> copy) {
    permits.acquireUninterruptibly();
    try {
      Lane lane = Objects.requireNonNullElseGet(idle.poll(), this::newLane);
      try {
        copy.accept(lane);
      } finally {
        drain(lane);
        idle.add(lane);
      }
    } finally {
      permits.release();
    }
  }

  private Lane newLane() {
    return context.call(() -> {
      MemorySegment buffers = driver.allocatePinned(2 * CHUNK_BYTES);
      return new Lane(driver.createStream(), buffers);
    });
  }
}
