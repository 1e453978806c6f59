package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.tensor.Span;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/// One allocation of a [Pool], cut into blocks. Slabs are the only memory that is exported.
public final class Slab extends CountedRegion {
  private static final AtomicLong IDS = new AtomicLong();

  private final long id = IDS.incrementAndGet();
  private volatile String handle;
  final Pool pool;

  // Guarded by the pool.
  final FreeSpace space;
  private Block @Nullable [] blocks;

  /// For how many of the pool's ticks no block of it has been used.
  int idleTicks;

  Slab(Pool pool, Allocation allocation, FreeSpace space, Workers workers) {
    super(allocation.region(), allocation.free(), workers);
    this.pool = pool;
    this.handle = allocation.handle();
    this.space = space;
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
      blocks = new Block[(int) (byteSize() / space.unitBytes())];
    }
    idleTicks = 0;
    long offset = space.take(bytes);
    int index = (int) (offset / space.unitBytes());
    Block block = blocks[index];
    if (block == null || block.span().bytes() != bytes) {
      block = new Block(new Span(this, offset, bytes));
      blocks[index] = block;
    }
    return block;
  }
}
