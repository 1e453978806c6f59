package io.tensorrelay.reactive.engine.credit;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/// Bounds the bytes that a relay has received and its application has not yet closed.
public final class Budget {
  private final long perStream;
  private final long total;
  private final AtomicLong allHeld = new AtomicLong();
  private final Queue<Account> awaitingTotal = new ConcurrentLinkedQueue<>();

  public Budget(long perStream, long total) {
    this.perStream = perStream;
    this.total = total;
  }

  /// An account for one stream. After a refusal, `onRoom` runs on whichever thread frees bytes.
  public Account open(Runnable onRoom) {
    return new Account(onRoom);
  }

  /// One stream's share. One thread charges it, and any may refund.
  public final class Account {
    private final AtomicLong held = new AtomicLong();
    private final AtomicBoolean waiting = new AtomicBoolean();
    private final AtomicBoolean enlisted = new AtomicBoolean();
    private final Runnable onRoom;

    private Account(Runnable onRoom) {
      this.onRoom = onRoom;
    }

    public boolean tryCharge(long bytes) {
      if (!fits(bytes)) {
        // Announce first and look again, or a refund in between would wake nobody.
        waiting.set(true);
        if (bytes <= perStream - held.get() && enlisted.compareAndSet(false, true)) {
          awaitingTotal.add(this);
        }
        if (!fits(bytes)) {
          return false;
        }
      }
      held.addAndGet(bytes);
      allHeld.addAndGet(bytes);
      return true;
    }

    public void refund(long bytes) {
      held.addAndGet(-bytes);
      allHeld.addAndGet(-bytes);
      wake();
      // Bounded, since a woken account may enlist again at once.
      for (int n = awaitingTotal.isEmpty() ? 0 : awaitingTotal.size(); n > 0; n--) {
        Account other = awaitingTotal.poll();
        if (other != null) {
          other.enlisted.set(false);
          other.wake();
        }
      }
    }

    /// Who holds what, to follow the holder's name in a timeout.
    public String describe() {
      return "holds "
          + held.get()
          + " bytes of unclosed tensors from this stream and "
          + allHeld.get()
          + " in all, against a receive budget of "
          + perStream
          + " and "
          + total;
    }

    private boolean fits(long bytes) {
      long mine = held.get();
      return mine == 0 || (bytes <= perStream - mine && bytes <= total - allHeld.get());
    }

    private void wake() {
      if (waiting.get() && waiting.compareAndSet(true, false)) {
        onRoom.run();
      }
    }
  }
}
