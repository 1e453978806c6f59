package io.tensorrelay.tensor;

import java.util.BitSet;

/// A tensor whose first dimension counts pages, such as a KV cache.
///
/// [#select] makes a tensor of some pages, which is put, or fetched into, as any other. Transfers
/// lease only their own pages, so they do not wait for each other. Thread-safe.
public final class PagePool implements AutoCloseable {
  private final Tensor memory;
  private final int pages;
  private final long pageBytes;

  private PagePool(Tensor memory, int pages, long pageBytes) {
    this.memory = memory;
    this.pages = pages;
    this.pageBytes = pageBytes;
  }

  /// Registers a contiguous tensor. The pool takes its own handle on it.
  public static PagePool of(Tensor memory) {
    Shape shape = memory.shape();
    if (shape.rank() == 0 || shape.elements() == 0 || shape.dim(0) > Integer.MAX_VALUE) {
      throw new IllegalArgumentException(
          memory + " cannot be cut into pages along its first dimension");
    }
    long pageBytes = memory.dtype().byteSize(shape.elements() / shape.dim(0));
    return new PagePool(memory.reshape(shape), (int) shape.dim(0), pageBytes);
  }

  public int pages() {
    return pages;
  }

  public long pageBytes() {
    return pageBytes;
  }

  /// A handle on these pages in this order, whose first dimension is their count. The caller closes
  /// it.
  ///
  /// It makes no object per page.
  ///
  /// @throws IllegalArgumentException if a page is out of range or listed twice
  public Tensor select(int... selection) {
    if (selection.length == 0) {
      return memory.slice(0, 0);
    }
    int[] index = selection.clone();
    BitSet used = distinct(index);
    long[] dims = memory.shape().toArray();
    dims[0] = index.length;
    return memory.scattered(Shape.of(dims), Layout.listed(pageBytes, pageBytes, index, used));
  }

  /// Counts the pages instead of testing each, which keeps branches out of the loops.
  private BitSet distinct(int[] index) {
    int outside = 0;
    for (int page : index) {
      outside |= page | (pages - 1 - page);
    }
    if (outside < 0) {
      throw firstFault(index);
    }
    BitSet used = setOf(index);
    if (used.cardinality() < index.length) {
      throw firstFault(index);
    }
    return used;
  }

  private BitSet setOf(int[] index) {
    long[] words = new long[Math.ceilDiv(pages, Long.SIZE)];
    int at = 0;
    // Loading four pages ahead of the stores takes half the time or less.
    for (; at < index.length - 3; at += 4) {
      int a = index[at];
      int b = index[at + 1];
      int c = index[at + 2];
      int d = index[at + 3];
      words[a >>> 6] |= 1L << a;
      words[b >>> 6] |= 1L << b;
      words[c >>> 6] |= 1L << c;
      words[d >>> 6] |= 1L << d;
    }
    for (; at < index.length; at++) {
      words[index[at] >>> 6] |= 1L << index[at];
    }
    return BitSet.valueOf(words);
  }

  private IllegalArgumentException firstFault(int[] index) {
    BitSet seen = new BitSet();
    for (int at = 0; ; seen.set(index[at++])) {
      int page = index[at];
      if (page < 0 || page >= pages) {
        return new IllegalArgumentException("page " + page + " is outside a pool of " + pages);
      }
      if (seen.get(page)) {
        return new IllegalArgumentException("page " + page + " is listed twice");
      }
    }
  }

  /// Closes the pool's handle. Selections stay valid until they are closed.
  @Override
  public void close() {
    memory.close();
  }
}
