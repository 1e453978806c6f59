package io.tensorrelay.reactive.engine.channel;

import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.tensor.Span;

/// The part of a [Channel] by which a sender writes into memory that its receiver has granted. For
/// the loop's thread.
public interface Writes {
  /// Whether that memory is on a GPU.
  boolean isOnGpu();

  /// Where this side's grants come from. No other link is given its memory, and it ends with the
  /// link, so a late write harms nothing.
  Pool pool();

  /// Shows the peer memory of that pool, and returns the key of its region, or [Channel#NO_KEY]. It
  /// may write a frame.
  long show(Span memory);

  /// Finds what the peer has granted. Key and offset are untrusted.
  void find(long key, long offset, long bytes, Channel.Borrower writer);
}
