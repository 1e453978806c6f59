package io.tensorrelay.nccl.cuda;

import io.tensorrelay.tensor.Fence;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

/// A point in the caller's GPU work.
///
/// Only its owner asks the device, since only that knows for how long a caller's event is valid. A
/// waiting free goes by what the owner has last seen.
final class CallerFence implements Fence {
  private final BooleanSupplier hasPassed;
  private final Consumer<CallerFence> onClose;
  private final LongSupplier clock;
  private volatile long pendingAtNs;
  private volatile boolean seenPending;
  private volatile boolean done;
  private volatile boolean closed;

  CallerFence(BooleanSupplier hasPassed, Consumer<CallerFence> onClose, LongSupplier clock) {
    this.hasPassed = hasPassed;
    this.onClose = onClose;
    this.clock = clock;
    this.pendingAtNs = clock.getAsLong();
  }

  @Override
  public synchronized boolean isDone() {
    if (!done && !closed) {
      done = hasPassed.getAsBoolean();
      if (!done) {
        seenPending = true;
        pendingAtNs = clock.getAsLong();
      }
    }
    return done;
  }

  /// Whether it is not known to have passed, and was made or seen pending within this time.
  boolean wasPendingWithin(long ns) {
    return !done && clock.getAsLong() - pendingAtNs < ns;
  }

  /// Whether it was closed after the device had last said that it was pending.
  boolean isAbandoned() {
    return closed && seenPending && !done;
  }

  @Override
  public synchronized void close() {
    if (!closed) {
      closed = true;
      onClose.accept(this);
    }
  }
}
