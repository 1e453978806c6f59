package io.tensorrelay.reactive.memory;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Caches the memory of one device. Thread-safe.
///
/// Blocks up to 1 MiB share slabs by powers of two, and a larger one has a slab to itself. Unused
/// slabs are let go only when the pool must grow, so a steady load never allocates.
public final class Pool {
  private static final long SLAB_BYTES = 2 << 20;
  private static final int MIN_SHIFT = 8;
  private static final int MAX_SHIFT = 20;

  private final Allocator allocator;
  private final Region nothing;
  private final long cacheBytes;
  private final Executor workers;
  private final Executor grower;
  private final Consumer<Slab> onRetire;

  /// Slabs with a free block, by size class, the most recently used last. Large ones come last.
  private final List<ArrayDeque<Slab>> open = new ArrayList<>();

  private final AtomicLong allocatedBytes = new AtomicLong();
  private long usedBytes;
  private boolean closed;

  /// Makes a pool. `nothing` backs empty tensors, and `onRetire` takes over each slab that it
  /// drops.
  Pool(
      Allocator allocator,
      Region nothing,
      long cacheBytes,
      Workers workers,
      Consumer<Slab> onRetire) {
    this.allocator = allocator;
    this.nothing = nothing;
    this.cacheBytes = cacheBytes;
    this.workers = workers;
    this.grower = workers.serial();
    this.onRetire = onRetire;
    for (int shift = MIN_SHIFT; shift <= MAX_SHIFT + 1; shift++) {
      open.add(new ArrayDeque<>());
    }
  }

  /// A block from what the pool has, or null. Never blocks.
  public synchronized @Nullable Block tryTake(long bytes) {
    if (bytes == 0) {
      return new Block(new Span(nothing, 0, 0));
    }
    long size = blockBytes(bytes);
    ArrayDeque<Slab> slabs = classOf(size);
    Slab slab = isLarge(size) ? bestFit(slabs, size) : slabs.peekLast();
    if (slab == null) {
      return null;
    }
    Block block = cut(slab, bytes);
    if (slab.isFull()) {
      slabs.removeLastOccurrence(slab);
    }
    return block;
  }

  /// A block, for which the pool grows on this thread if it must.
  ///
  /// @throws RejectedException if there is no room
  public Block take(long bytes) {
    Block block = tryTake(bytes);
    if (block != null) {
      return block;
    }
    trim(cacheBytes);
    long size = blockBytes(bytes);
    Slab slab = newSlab(Math.max(size, SLAB_BYTES), size);
    synchronized (this) {
      block = cut(slab, bytes);
      if (!slab.isFull()) {
        classOf(size).addLast(slab);
      }
    }
    return block;
  }

  /// Runs a task that may grow the pool. One runs at a time, so that a burst shares new slabs.
  public void grow(Runnable task) {
    grower.execute(task);
  }

  /// A slab outside the cache, which the caller releases. May block.
  Slab newSlab(long bytes, long blockBytes) {
    Allocation allocation = bytes > Limits.MESSAGE_BYTES ? null : allocator.allocate(bytes);
    if (allocation == null) {
      boolean freeing = trim(0);
      throw new RejectedException(
          "no room for "
              + bytes
              + " bytes on "
              + nothing.device()
              + ", where tensors hold "
              + usedBytes()
              + (freeing ? "; cached memory is being freed, so try again" : ""),
          true);
    }
    return new Slab(this, counted(allocation), blockBytes, workers);
  }

  private Allocation counted(Allocation allocation) {
    long bytes = allocation.region().byteSize();
    allocatedBytes.addAndGet(bytes);
    return new Allocation(
        allocation.region(),
        allocation.handle(),
        () -> {
          allocation.free().run();
          allocatedBytes.addAndGet(-bytes);
        });
  }

  /// The size of all its slabs that are not freed yet.
  public long allocatedBytes() {
    return allocatedBytes.get();
  }

  public synchronized long usedBytes() {
    return usedBytes;
  }

  void give(Slab slab, long offset, long bytes) {
    synchronized (this) {
      usedBytes -= bytes;
      if (slab.isFull()) {
        classOf(slab.blockBytes).addLast(slab);
      }
      slab.returnBlock(offset);
      if (!closed) {
        return;
      }
    }
    trim(0);
  }

  /// Lets go of each slab as soon as its tensors are closed.
  void close() {
    synchronized (this) {
      closed = true;
    }
    trim(0);
  }

  private boolean trim(long keepBytes) {
    List<Slab> retired = takeUnusedBeyond(keepBytes);
    retired.forEach(onRetire);
    return !retired.isEmpty();
  }

  private synchronized List<Slab> takeUnusedBeyond(long keepBytes) {
    List<Slab> retired = new ArrayList<>();
    long kept = 0;
    for (ArrayDeque<Slab> slabs : open) {
      for (Iterator<Slab> newestFirst = slabs.descendingIterator(); newestFirst.hasNext(); ) {
        Slab slab = newestFirst.next();
        if (slab.isUnused() && slab.byteSize() <= keepBytes - kept) {
          kept += slab.byteSize();
        } else if (slab.isUnused()) {
          newestFirst.remove();
          retired.add(slab);
        }
      }
    }
    return retired;
  }

  private Block cut(Slab slab, long bytes) {
    usedBytes += bytes;
    return slab.takeBlock(bytes);
  }

  private static @Nullable Slab bestFit(ArrayDeque<Slab> slabs, long size) {
    Slab best = null;
    for (Slab slab : slabs) {
      boolean fits = slab.blockBytes >= size && slab.blockBytes - size <= size / 2;
      if (fits && (best == null || slab.blockBytes <= best.blockBytes)) {
        best = slab;
      }
    }
    return best;
  }

  private ArrayDeque<Slab> classOf(long size) {
    return isLarge(size) ? open.getLast() : open.get(Long.numberOfTrailingZeros(size) - MIN_SHIFT);
  }

  private static boolean isLarge(long size) {
    return size > 1L << MAX_SHIFT;
  }

  private static long blockBytes(long bytes) {
    if (isLarge(bytes)) {
      return Math.ceilDiv(bytes, SLAB_BYTES) * SLAB_BYTES;
    }
    return 1L << Math.max(MIN_SHIFT, Long.SIZE - Long.numberOfLeadingZeros(bytes - 1));
  }
}
