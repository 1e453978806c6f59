package io.tensorrelay.reactive.weights.staging;

import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CopyQueue;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/// Reads buckets into device memory. Several threads read chunks into a ring of pinned slots, and
/// the GPU copies each slot while the next are read. Thread-safe.
///
/// Up to 16 threads read into slots of 4 MiB, 128 MiB at most.
final class Uploader implements AutoCloseable {
  private static final int CHUNK_BYTES = 4 << 20;
  private static final int MAX_READERS = 16;
  private static final long POLL_NS = 20_000;

  /// Pinned memory, which is free once the queue has passed `ticket`.
  private record Slot(MemorySegment memory, long ticket) {}

  private final Accelerator gpu;
  private final SafetensorsReader model;
  private final MemorySegment pinned;
  private final Arena arena;
  private final CopyQueue queue;
  private final ExecutorService readers;
  private final Queue<Slot> slots = new ConcurrentLinkedQueue<>();
  private volatile long lastTicket;
  private volatile boolean closed;

  /// Blocks.
  @SuppressWarnings("MustBeClosedChecker") // close() closes the arena.
  Uploader(Accelerator gpu, SafetensorsReader model) {
    long chunks = Math.ceilDiv(model.manifest().byteSize(), CHUNK_BYTES);
    int threads =
        Math.clamp(Math.min(chunks, Runtime.getRuntime().availableProcessors()), 1, MAX_READERS);
    this.gpu = gpu;
    this.model = model;
    this.queue = gpu.newCopyQueue();
    this.arena = Arena.ofShared();
    try {
      this.pinned = arena.allocate(2L * threads * CHUNK_BYTES, 4096);
      gpu.pin(pinned.address(), pinned.byteSize());
    } catch (RuntimeException | OutOfMemoryError e) {
      arena.close();
      queue.close();
      throw e;
    }
    for (long at = 0; at < pinned.byteSize(); at += CHUNK_BYTES) {
      slots.add(new Slot(pinned.asSlice(at, CHUNK_BYTES), 0));
    }
    this.readers =
        Executors.newFixedThreadPool(
            threads, Thread.ofPlatform().name("tensor-relay-reader-", 0).daemon().factory());
  }

  /// Fills the memory at `address`, after the loads that were asked for earlier. Never blocks.
  CompletableFuture<Void> upload(Load load, long address) {
    List<CompletableFuture<Void>> chunks = new ArrayList<>();
    AtomicLong unread = new AtomicLong(load.extent());
    int first = 0;
    for (long at = 0; at < load.extent(); at += CHUNK_BYTES) {
      while (load.parts().get(first).end() <= at) {
        first++;
      }
      List<Load.Part> parts = load.parts().subList(first, load.parts().size());
      long from = at;
      long to = Math.min(load.extent(), at + CHUNK_BYTES);
      Runnable chunk =
          () -> {
            move(parts, from, to, address);
            // The last reader waits. A dependent stage would run on the caller if it came too late.
            if (unread.addAndGet(from - to) == 0) {
              await(lastTicket);
            }
          };
      chunks.add(CompletableFuture.runAsync(chunk, readers));
    }
    return CompletableFuture.allOf(chunks.toArray(CompletableFuture[]::new));
  }

  private void move(List<Load.Part> parts, long from, long to, long address) {
    if (closed) {
      throw new CancellationException();
    }
    Slot slot = slots.remove();
    try {
      await(slot.ticket);
      for (int i = 0; i < parts.size() && parts.get(i).offset() < to; i++) {
        Load.Part part = parts.get(i);
        long start = Math.max(from, part.offset());
        model.read(
            part.spec().name(),
            start - part.offset(),
            slot.memory.asSlice(start - from, Math.min(to, part.end()) - start));
      }
      slot = new Slot(slot.memory, copy(address + from, slot.memory.address(), to - from));
    } finally {
      slots.add(slot);
    }
  }

  private synchronized long copy(long destination, long source, long bytes) {
    queue.copy(destination, source, bytes);
    long ticket = queue.submit();
    lastTicket = ticket;
    return ticket;
  }

  private synchronized long finished() {
    return queue.finished();
  }

  private void await(long ticket) {
    while (finished() < ticket) {
      LockSupport.parkNanos(POLL_NS);
    }
  }

  /// Drops the chunks that have not begun, and blocks until no read or copy is running.
  @Override
  public void close() {
    closed = true;
    readers.close();
    try (arena) {
      try (queue) {
        await(lastTicket);
      } finally {
        gpu.unpin(pinned.address());
      }
    }
  }
}
