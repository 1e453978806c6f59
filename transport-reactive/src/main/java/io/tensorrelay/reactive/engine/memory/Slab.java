package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.tensor.Span;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/// One allocation of a [Pool], cut into equal blocks. Slabs are the only memory that is exported.
public final class Slab extends CountedRegion {
  private static final AtomicLong IDS = new AtomicLong();

  private final long id = IDS.incrementAndGet();
  private volatile String handle;
  final Pool pool;
  final long blockBytes;

  // Guarded by the pool.
  private final int[] free;
  private int freeCount;
  private Block @Nullable [] blocks;

  /// For how many of the pool's ticks no block of it has been used.
  int idleTicks;

  Slab(Pool pool, Allocation allocation, long blockBytes, Workers workers) {
    super(allocation.region(), allocation.free(), workers);
    this.pool = pool;
    this.handle = allocation.handle();
    this.blockBytes = blockBytes;
    this.freeCount = (int) (byteSize() / blockBytes);
    this.free = new int[freeCount];
    Arrays.setAll(free, i -> free.length - 1 - i);
  }

  /// Never reused within the process.
  public long id() {
    return id;
  }

  /// See [Allocation#handle()].
  public String handle() {
    return handle;
  }

  /// Notes that its file is gone, so that no further peer can map it.
  public void loseHandle() {
    handle = "";
  }

  public boolean belongsTo(Pool owner) {
    return pool == owner;
  }

  /// Takes a block, using again the object that it had last time if the size is the same.
  Block takeBlock(long bytes) {
    if (blocks == null) {
      blocks = new Block[free.length];
    }
    idleTicks = 0;
    int index = free[--freeCount];
    Block block = blocks[index];
    if (block == null || block.span().bytes() != bytes) {
      block = new Block(new Span(this, index * blockBytes, bytes));
      blocks[index] = block;
    }
    return block;
  }

  long takeOffset() {
    return free[--freeCount] * blockBytes;
  }

  void returnBlock(long offset) {
    free[freeCount++] = (int) (offset / blockBytes);
  }

  boolean isFull() {
    return freeCount == 0;
  }

  boolean isUnused() {
    return freeCount == free.length;
  }
}
