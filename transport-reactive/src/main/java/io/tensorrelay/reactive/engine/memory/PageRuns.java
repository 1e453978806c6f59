package io.tensorrelay.reactive.engine.memory;

import java.util.BitSet;

/// Runs of any number of pages. Free neighbours are one run.
final class PageRuns implements FreeSpace {
  static final long PAGE_BYTES = 2 << 20;

  private final int pages;
  private final BitSet free = new BitSet();
  private int freePages;

  PageRuns(long slabBytes) {
    pages = pagesOf(slabBytes);
    freePages = pages;
    free.set(0, pages);
  }

  @Override
  public long tightestFit(long bytes) {
    int start = tightestRun(pagesOf(bytes));
    return start < 0 ? 0 : (free.nextClearBit(start) - start) * PAGE_BYTES;
  }

  @Override
  public long take(long bytes) {
    int count = pagesOf(bytes);
    int start = tightestRun(count);
    free.clear(start, start + count);
    freePages -= count;
    return start * PAGE_BYTES;
  }

  @Override
  public void give(long offset, long bytes) {
    int start = (int) (offset / PAGE_BYTES);
    free.set(start, start + pagesOf(bytes));
    freePages += pagesOf(bytes);
  }

  @Override
  public long unitBytes() {
    return PAGE_BYTES;
  }

  @Override
  public boolean isFull() {
    return freePages == 0;
  }

  @Override
  public boolean isUnused() {
    return freePages == pages;
  }

  /// The first page of the shortest free run of at least `count`, or -1.
  private int tightestRun(int count) {
    int best = -1;
    int bestLength = Integer.MAX_VALUE;
    for (int start = free.nextSetBit(0); start >= 0; ) {
      int end = free.nextClearBit(start);
      if (end - start >= count && end - start < bestLength) {
        best = start;
        bestLength = end - start;
      }
      start = free.nextSetBit(end);
    }
    return best;
  }

  private static int pagesOf(long bytes) {
    return (int) Math.ceilDiv(bytes, PAGE_BYTES);
  }
}
