package io.tensorrelay.reactive.engine.memory;

import java.util.Arrays;

/// Blocks of one size. The last that was given back is taken first, since it is in the cache.
final class EqualBlocks implements FreeSpace {
  private final long blockBytes;
  private final int[] free;
  private int freeCount;

  EqualBlocks(long slabBytes, long blockBytes) {
    this.blockBytes = blockBytes;
    this.freeCount = (int) (slabBytes / blockBytes);
    this.free = new int[freeCount];
    Arrays.setAll(free, i -> free.length - 1 - i);
  }

  @Override
  public long tightestFit(long bytes) {
    return isFull() || bytes > blockBytes ? 0 : blockBytes;
  }

  @Override
  public long take(long bytes) {
    return free[--freeCount] * blockBytes;
  }

  @Override
  public void give(long offset, long bytes) {
    free[freeCount++] = (int) (offset / blockBytes);
  }

  @Override
  public long unitBytes() {
    return blockBytes;
  }

  @Override
  public boolean isFull() {
    return freeCount == 0;
  }

  @Override
  public boolean isUnused() {
    return freeCount == free.length;
  }
}
