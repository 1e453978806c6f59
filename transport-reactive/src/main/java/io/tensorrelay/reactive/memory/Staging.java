package io.tensorrelay.reactive.memory;

import io.tensorrelay.tensor.Span;

/// A few equal slots, made up front, for tensors that a transport cannot reach where they lie.
public final class Staging {
  private static final int SLOTS = 4;
  private static final long HOST_SLOT_BYTES = 1 << 20;
  private static final long DEVICE_SLOT_BYTES = 4 << 20;

  public static final long HOST_BYTES = SLOTS * HOST_SLOT_BYTES;

  private final Slab slab;

  /// Allocates the slots, which may block. After that, only the loop uses them.
  public Staging(Pool pool, boolean onGpu) {
    long slotBytes = onGpu ? DEVICE_SLOT_BYTES : HOST_SLOT_BYTES;
    this.slab = pool.newSlab(SLOTS * slotBytes, slotBytes);
  }

  public Slab slab() {
    return slab;
  }

  public long slotBytes() {
    return slab.blockBytes;
  }

  public boolean hasRoom() {
    return !slab.isFull();
  }

  /// Takes the first `bytes` of a free slot.
  public Span take(long bytes) {
    return new Span(slab, slab.takeOffset(), bytes);
  }

  public void give(Span slot) {
    slab.returnBlock(slot.offset());
  }

  /// A listener that gives the slot back before it tells `next`.
  public CopyListener giveAfter(Span slot, CopyListener next) {
    return CopyListener.before(
        next,
        failure -> {
          give(slot);
          next.onCopied(failure);
        });
  }

  /// Frees the slots, which nothing may be using.
  public void close() {
    slab.release();
  }
}
