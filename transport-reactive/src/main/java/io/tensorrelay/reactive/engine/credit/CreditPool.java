package io.tensorrelay.reactive.engine.credit;

import java.util.Queue;
import java.util.concurrent.atomic.AtomicLong;
import org.jctools.queues.atomic.MpmcAtomicArrayQueue;
import org.jspecify.annotations.Nullable;

/// Bounds the messages and the bytes that are moving to one peer. Thread-safe, and never blocks.
public final class CreditPool {
  /// The right to move one message. Its holder releases it exactly once.
  public final class Credit {
    private long bytes;

    private Credit() {}

    public void release() {
      bytesInFlight.addAndGet(-bytes);
      free.add(this);
    }
  }

  private final Queue<Credit> free;
  private final AtomicLong bytesInFlight = new AtomicLong();
  private final int capacity;
  private final long maxBytes;

  public CreditPool(int capacity, long maxBytes) {
    this.capacity = capacity;
    this.maxBytes = maxBytes;
    this.free = new MpmcAtomicArrayQueue<>(Math.max(2, capacity));
    for (int i = 0; i < capacity; i++) {
      free.add(new Credit());
    }
  }

  /// Takes a credit, or returns null. A message over the byte limit gets one when nothing else
  /// moves.
  public @Nullable Credit tryAcquire(long bytes) {
    Credit credit = free.poll();
    if (credit == null) {
      return null;
    }
    long held;
    do {
      held = bytesInFlight.get();
      if (held > 0 && bytes > maxBytes - held) {
        free.add(credit);
        return null;
      }
    } while (!bytesInFlight.compareAndSet(held, held + bytes));
    credit.bytes = bytes;
    return credit;
  }

  /// Whether a stream that holds this much may take more. It always leaves room for the others.
  public boolean isFairShare(int heldCredits, long heldBytes, long bytes) {
    return heldCredits == 0 || (heldCredits < capacity - 1 && heldBytes + bytes <= maxBytes / 2);
  }

  public int capacity() {
    return capacity;
  }

  public long maxBytes() {
    return maxBytes;
  }

  public int inUse() {
    return capacity - free.size();
  }

  public long bytesInFlight() {
    return bytesInFlight.get();
  }
}
