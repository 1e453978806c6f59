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
    long[] words = new long[Math.ceilDiv(pages, Long.SIZE)];
    for (int page : index) {
      words[page >>> 6] |= 1L << page;
    }
    BitSet used = BitSet.valueOf(words);
    if (used.cardinality() < index.length) {
      throw firstFault(index);
    }
    return used;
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
