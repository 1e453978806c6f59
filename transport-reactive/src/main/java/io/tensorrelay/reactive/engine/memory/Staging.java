package io.tensorrelay.reactive.engine.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.tensor.Span;
import java.util.concurrent.Executor;
import org.jspecify.annotations.Nullable;

/// A few equal slots for tensors that a channel cannot reach where they lie.
public final class Staging {
  private static final int SLOTS = 4;
  private static final long HOST_SLOT_BYTES = 1 << 20;
  private static final long DEVICE_SLOT_BYTES = 4 << 20;

  public static final long HOST_BYTES = SLOTS * HOST_SLOT_BYTES;

  private final long slotBytes;
  private Runnable allocate = () -> {};
  private @Nullable Slab slab;
  private @Nullable RuntimeException failure;
  private boolean closed;

  /// Allocates the slots, which may block. After that, only the loop uses them.
  public Staging(Pool pool, boolean onGpu) {
    this.slotBytes = onGpu ? DEVICE_SLOT_BYTES : HOST_SLOT_BYTES;
    this.slab = pool.newSlab(SLOTS * slotBytes, slotBytes);
  }

  /// Slots on the host that a worker allocates when they are first asked for.
  public Staging(Pool pool, Loop loop, Executor workers) {
    this.slotBytes = HOST_SLOT_BYTES;
    this.allocate =
        () ->
            workers.execute(() -> {
              try {
                Slab made = pool.newSlab(HOST_BYTES, slotBytes);
                loop.execute(() -> onAllocated(made));
              } catch (RuntimeException e) {
                loop.execute(() -> failure = e);
              }
            });
  }

  private void onAllocated(Slab made) {
    slab = made;
    if (closed) {
      made.release();
    }
  }

  public Slab slab() {
    return requireNonNull(slab);
  }

  public long slotBytes() {
    return slotBytes;
  }

  /// Whether a slot is free.
  ///
  /// @throws NativeFailureException if there will never be one
  public boolean hasRoom() {
    if (slab != null) {
      return !slab.isFull();
    }
    if (failure != null) {
      throw new NativeFailureException("there is no memory for staging: " + failure.getMessage());
    }
    Runnable once = allocate;
    allocate = () -> {};
    once.run();
    return false;
  }

  /// Takes the first `bytes` of a free slot.
  public Span take(long bytes) {
    return new Span(slab(), slab().takeOffset(), bytes);
  }

  public void give(Span slot) {
    slab().returnBlock(slot.offset());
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
    closed = true;
    if (slab != null) {
      slab.release();
    }
  }
}
