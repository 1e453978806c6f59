package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import reactor.core.scheduler.Schedulers;

/// Caches the memory of one device. Thread-safe.
///
/// Blocks up to 1 MiB share slabs by powers of two. A larger one is cut from the tightest free run
/// of pages, or gets a slab of its size. Unused slabs are let go when the pool must grow, or when
/// they have been idle for a while, so a steady load never allocates.
///
/// The shared slabs have 2 MiB. A block keeps its whole slab allocated, so it must take at least
/// half of one that is over 256 MiB.
public final class Pool implements BlockSource {
  private static final long SLAB_BYTES = PageRuns.PAGE_BYTES;

  /// A block keeps all its slab allocated, so it takes at least half of a larger one than this.
  private static final long SHARED_SLAB_BYTES = 256 << 20;

  private static final int MIN_SHIFT = 8;
  private static final int MAX_SHIFT = 20;

  // The ticks for which an unused slab stays: beyond the cache's size, and within it.
  private static final int SURPLUS_TICKS = 3;
  private static final int CACHE_TICKS = 30;

  /// From this size on, tensors that double in size may be lost ones.
  private static final long SUSPECT_BYTES = 1 << 30;

  /// Hears of each tensor that is made from a block, and of each block's release.
  public interface Tracker {
    void onTensor(Block block, TensorSpec spec);

    void onRelease(Block block);
  }

  private final Allocator allocator;
  private final Region nothing;
  private final long cacheBytes;
  private int cacheTicks = CACHE_TICKS;
  private final Workers workers;
  private final Executor grower;
  private final Consumer<Slab> onRetire;

  /// Slabs with a free block, by size class, the most recently used last. Large ones come last.
  private final List<ArrayDeque<Slab>> open = new ArrayList<>();

  private final AtomicLong allocatedBytes = new AtomicLong();
  private final Views views = new Views(block -> give(block, 0));
  private @Nullable Tracker tracker;
  private long usedBytes;

  /// The least that was in use since the pool last provoked a collection.
  private long leastUsedBytes;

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

  /// Another pool of the same memory, which keeps nothing for long.
  Pool newSibling() {
    return newSibling(allocator);
  }

  Pool newSibling(Allocator source) {
    Pool sibling = new Pool(source, nothing, cacheBytes, workers, onRetire);
    sibling.cacheTicks = SURPLUS_TICKS;
    sibling.tracker = tracker;
    return sibling;
  }

  /// A block from what the pool has, or null.
  @Override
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
    if (slab.space.isFull()) {
      slabs.removeLastOccurrence(slab);
    }
    return block;
  }

  /// A block, for which the pool grows on this thread if it must.
  @Override
  public Block take(long bytes) {
    Block block = tryTake(bytes);
    if (block != null) {
      return block;
    }
    trim(allocator.isScarce() ? 0 : cacheBytes, 0);
    if (hasDoubled()) {
      Collector.provoke(workers);
    }
    long size = blockBytes(bytes);
    Allocation allocation = allocate(Math.max(size, SLAB_BYTES));
    if (allocation == null) {
      block = reclaim() ? tryTake(bytes) : null;
      if (block == null) {
        throw noRoom(Math.max(size, SLAB_BYTES));
      }
      return block;
    }
    FreeSpace space = isLarge(size) ? new PageRuns(size) : new EqualBlocks(SLAB_BYTES, size);
    Slab slab = new Slab(this, counted(allocation), space, workers);
    synchronized (this) {
      block = cut(slab, bytes);
      if (!slab.space.isFull()) {
        classOf(size).addLast(slab);
      }
    }
    return block;
  }

  @Override
  public boolean isOnGpu() {
    return nothing.device().isGpu();
  }

  /// Whether other processes share its memory, and little of that is left. May block.
  public boolean isScarce() {
    return allocator.isScarce();
  }

  /// Runs a task that may grow the pool. One runs at a time, so that a burst shares new slabs.
  @Override
  public void grow(Runnable task) {
    grower.execute(task);
  }

  /// A slab outside the cache, which the caller releases. May block.
  Slab newSlab(long bytes, long blockBytes) {
    Allocation allocation = allocate(bytes);
    if (allocation == null) {
      throw noRoom(bytes);
    }
    return new Slab(this, counted(allocation), new EqualBlocks(bytes, blockBytes), workers);
  }

  /// Frees a slab of [#newSlab], once the peers that have mapped it have let go.
  void retire(Slab slab) {
    onRetire.accept(slab);
  }

  private @Nullable Allocation allocate(long bytes) {
    return bytes > Limits.MESSAGE_BYTES ? null : allocator.allocate(bytes);
  }

  private RejectedException noRoom(long bytes) {
    boolean freeing = shrink();
    return new RejectedException(
        "no room for "
            + bytes
            + " bytes on "
            + nothing.device()
            + ", where tensors hold "
            + usedBytes()
            + (freeing ? "; cached memory is being freed, so try again" : ""),
        true);
  }

  /// Looks for tensors that the application has lost, and returns whether it has found some.
  private boolean reclaim() {
    if (Schedulers.isInNonBlockingThread()) {
      Collector.provoke(workers);
      return false;
    }
    return usedBytes() > 0 && Collector.collect();
  }

  private synchronized boolean hasDoubled() {
    boolean doubled = usedBytes >= Math.max(SUSPECT_BYTES, 2 * leastUsedBytes);
    leastUsedBytes = doubled ? usedBytes : leastUsedBytes;
    return doubled;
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

  /// Sets who hears of tensors. Call it before the pool is used.
  public void track(Tracker listener) {
    tracker = listener;
  }

  void onTensor(Block block, TensorSpec spec) {
    if (tracker != null) {
      tracker.onTensor(block, spec);
    }
  }

  MemorySegment view(Block block, Object owner) {
    return views.open(block, owner);
  }

  void release(Block block) {
    if (tracker != null) {
      tracker.onRelease(block);
    }
    Views.Scope scope = block.scope;
    if (scope == null) {
      give(block, block.span().bytes());
    } else {
      block.scope = null;
      uncount(block.span().bytes());
      views.release(block, scope);
    }
  }

  synchronized void uncount(long bytes) {
    usedBytes -= bytes;
    leastUsedBytes = Math.min(leastUsedBytes, usedBytes);
  }

  private void give(Block block, long countedBytes) {
    Slab slab = block.slab();
    synchronized (this) {
      uncount(countedBytes);
      if (slab.space.isFull()) {
        classOf(slab.space.unitBytes()).addLast(slab);
      }
      slab.space.give(block.span().offset(), block.span().bytes());
      if (!closed) {
        return;
      }
    }
    trim(0, 0);
  }

  /// Lets go of the slabs that have been idle for long. Call it about once a second.
  void tick() {
    views.flush();
    if (ageUnused()) {
      // One that was used since the last tick has aged by 1.
      trim(0, allocator.isScarce() ? 2 : cacheTicks);
      trim(cacheBytes, SURPLUS_TICKS);
    }
  }

  /// Returns whether any slab is unused.
  private synchronized boolean ageUnused() {
    List<Slab> unused =
        open.stream().flatMap(ArrayDeque::stream).filter(slab -> slab.space.isUnused()).toList();
    unused.forEach(slab -> slab.idleTicks++);
    return !unused.isEmpty();
  }

  /// Lets go of every unused slab, and returns whether there was one.
  public boolean shrink() {
    views.flush();
    return trim(0, 0);
  }

  /// Lets go of each slab as soon as its tensors are closed.
  void close() {
    synchronized (this) {
      closed = true;
    }
    views.close();
    trim(0, 0);
  }

  private boolean trim(long keepBytes, int minIdleTicks) {
    List<Slab> retired =
        takeBeyond(keepBytes, slab -> slab.space.isUnused() && slab.idleTicks >= minIdleTicks);
    retired.forEach(onRetire);
    return !retired.isEmpty();
  }

  private synchronized List<Slab> takeBeyond(long keepBytes, Predicate<Slab> spare) {
    List<Slab> retired = new ArrayList<>();
    long kept = 0;
    for (ArrayDeque<Slab> slabs : open) {
      for (Iterator<Slab> newestFirst = slabs.descendingIterator(); newestFirst.hasNext(); ) {
        Slab slab = newestFirst.next();
        if (spare.test(slab) && slab.byteSize() <= keepBytes - kept) {
          kept += slab.byteSize();
        } else if (spare.test(slab)) {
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
    long tightest = Long.MAX_VALUE;
    for (Slab slab : slabs) {
      long fit = slab.space.tightestFit(size);
      if (fit > 0 && fit <= tightest && slab.byteSize() <= Math.max(SHARED_SLAB_BYTES, 2 * size)) {
        best = slab;
        tightest = fit;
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

  static long blockBytes(long bytes) {
    if (isLarge(bytes)) {
      return Math.ceilDiv(bytes, SLAB_BYTES) * SLAB_BYTES;
    }
    return 1L << Math.max(MIN_SHIFT, Long.SIZE - Long.numberOfLeadingZeros(bytes - 1));
  }
}
