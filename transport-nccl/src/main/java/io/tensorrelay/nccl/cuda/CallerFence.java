package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.tensor.Fence;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/// A point in the caller's GPU work. Besides its owner, a waiting free looks at it.
final class CallerFence implements Fence {
  /// What a free finds.
  enum State {
    PENDING,
    /// The work has ended, or the device has failed.
    OVER,
    /// It was closed before it was seen to pass.
    ABANDONED
  }

  private final BooleanSupplier hasPassed;
  private final Consumer<CallerFence> onClose;
  private boolean done;
  private boolean closed;

  CallerFence(BooleanSupplier hasPassed, Consumer<CallerFence> onClose) {
    this.hasPassed = hasPassed;
    this.onClose = onClose;
  }

  @Override
  public synchronized boolean isDone() {
    if (!done) {
      if (closed) {
        throw new IllegalStateException("this fence is closed");
      }
      done = hasPassed.getAsBoolean();
    }
    return done;
  }

  synchronized State state() {
    if (closed && !done) {
      return State.ABANDONED;
    }
    try {
      return isDone() ? State.OVER : State.PENDING;
    } catch (NativeFailureException e) {
      return State.OVER;
    }
  }

  @Override
  public synchronized void close() {
    if (!closed) {
      closed = true;
      onClose.accept(this);
    }
  }
}
