package io.tensorrelay.reactive.engine.memory;

/// Which parts of a slab are free. Guarded by the slab's owner.
sealed interface FreeSpace permits EqualBlocks, PageRuns {
  /// The size of the tightest free part that holds `bytes`, or 0 if there is none.
  long tightestFit(long bytes);

  /// Takes the start of that part, and returns its offset.
  long take(long bytes);

  /// Undoes a [#take] of as many bytes.
  void give(long offset, long bytes);

  /// What offsets, and the sizes that are taken, are multiples of.
  long unitBytes();

  boolean isFull();

  boolean isUnused();
}
