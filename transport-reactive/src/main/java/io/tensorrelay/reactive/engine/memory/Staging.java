package io.tensorrelay.reactive.engine.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.tensor.Span;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A few equal slots for tensors that a channel cannot reach where they lie.
///
/// A link has four, of 1 MiB on the host and 4 MiB on a GPU. The host's exist only while they are
/// used. A `shm` link also keeps 32 KiB of small ones, for when shared memory is full.
public final class Staging {
  private static final int SLOTS = 4;
  private static final long HOST_SLOT_BYTES = 1 << 20;
  private static final long DEVICE_SLOT_BYTES = 4 << 20;
  private static final long IDLE_NS = 2_000_000_000;

  public static final long RESERVE_BYTES = 32 << 10;

  private final Pool pool;
  private final boolean onGpu;
  private Runnable allocate = () -> {};
  private Predicate<Slab> adopt = _ -> true;
  private @Nullable Slab slab;
  private @Nullable Slab reserve;
  private @Nullable RuntimeException failure;
  private boolean allocating;
  private boolean used;
  private boolean closed;

  /// Allocates the slots, which may block. After that, only the loop uses them.
  public Staging(Pool pool, boolean onGpu) {
    this.pool = pool;
    this.onGpu = onGpu;
    this.slab = newSlab();
  }

  /// Slots that a worker allocates when they are asked for, and that are freed when they have been
  /// idle.
  public Staging(Pool pool, boolean onGpu, Loop loop, Executor workers) {
    this.pool = pool;
    this.onGpu = onGpu;
    this.allocate =
        () ->
            workers.execute(() -> {
              try {
                Slab made = newSlab();
                loop.execute(() -> onAllocated(made, loop));
              } catch (RuntimeException e) {
                loop.execute(() -> onFailed(e, loop));
              }
            });
  }

  /// Allocates small slots, which serve while there are no others, and returns them. May block.
  public Slab makeReserve() {
    reserve = pool.newSlab(RESERVE_BYTES, RESERVE_BYTES / SLOTS);
    return reserve;
  }

  /// Has slots that are allocated from now on used only if `test` takes them. That needs a reserve.
  public void adoptIf(Predicate<Slab> test) {
    adopt = test;
  }

  private Slab newSlab() {
    return pool.newSlab(SLOTS * fullSlotBytes(), fullSlotBytes());
  }

  private long fullSlotBytes() {
    return onGpu ? DEVICE_SLOT_BYTES : HOST_SLOT_BYTES;
  }

  private void onFailed(RuntimeException problem, Loop loop) {
    if (reserve == null) {
      failure = problem;
    } else {
      tryAgainLater(loop);
    }
  }

  private void tryAgainLater(Loop loop) {
    loop.schedule(Timer.of(() -> allocating = false), IDLE_NS);
  }

  private void onAllocated(Slab made, Loop loop) {
    if (closed) {
      made.release();
    } else if (!adopt.test(made)) {
      made.release();
      tryAgainLater(loop);
    } else {
      allocating = false;
      used = true;
      slab = made;
      freeIfIdle(loop);
    }
  }

  private void freeIfIdle(Loop loop) {
    if (closed) {
      return;
    }
    if (used || !slab().space.isUnused()) {
      used = false;
      loop.schedule(Timer.of(() -> freeIfIdle(loop)), IDLE_NS);
    } else {
      pool.retire(slab());
      slab = null;
    }
  }

  public boolean isOnGpu() {
    return onGpu;
  }

  /// The slots that are taken now.
  public Slab slab() {
    return requireNonNull(slab != null ? slab : reserve);
  }

  /// The size of the next slot. With a reserve, that changes between turns.
  public long slotBytes() {
    return slab == null && reserve != null ? reserve.space.unitBytes() : fullSlotBytes();
  }

  /// Whether a slot is free.
  ///
  /// @throws NativeFailureException if the slots could not be allocated. The next call tries again
  public boolean hasRoom() {
    if (slab != null) {
      return !slab.space.isFull();
    }
    if (failure != null) {
      String problem = "there is no memory for staging: " + failure.getMessage();
      failure = null;
      allocating = false;
      throw new NativeFailureException(problem);
    }
    if (!allocating) {
      allocating = true;
      allocate.run();
    }
    return reserve != null && !reserve.space.isFull();
  }

  /// Takes the first `bytes` of a free slot.
  public Span take(long bytes) {
    used = true;
    return new Span(slab(), slab().space.take(bytes), bytes);
  }

  public void give(Span slot) {
    ((Slab) slot.region()).space.give(slot.offset(), slot.bytes());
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

  /// A listener for bytes that land in a slot. It copies them on unless they failed, and then gives
  /// the slot back and tells `next`.
  public CopyListener copyOutAfter(Span slot, Span destination, Copier copier, CopyListener next) {
    CopyListener landed = giveAfter(slot, next);
    return CopyListener.before(
        landed,
        failure -> {
          if (failure == null) {
            copier.copy(destination, slot, landed);
          } else {
            landed.onCopied(failure);
          }
        });
  }

  /// Frees the slots, which nothing may be using. Safe to repeat.
  public void close() {
    if (!closed) {
      Stream.of(slab, reserve).filter(Objects::nonNull).forEach(Slab::release);
    }
    closed = true;
  }
}
