package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.ref.Cleaner;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The memory behind a set of handles. It is released when no handle is open and no lease is held.
///
/// The monitor guards all state. Callbacks run outside it.
public final class Storage {
  private static final Logger LOG = Loggers.getLogger(Tensor.class);
  private static final Cleaner CLEANER = Cleaner.create();

  private final Device device;
  private final Runnable onRelease;
  private final TensorSpec spec;
  private final Cleaner.Cleanable cleanable;

  private int handles = 1;
  private int writers;
  private boolean addressTaken;
  private volatile @Nullable String revoked;
  private @Nullable Lease newest;
  private @Nullable Map<Lease, List<Waiter>> waiters;

  /// A subscriber to `released`. It is looked at again only when the lease in its way ends.
  private static final class Waiter {
    final Span span;
    final MonoSink<Void> sink;
    @Nullable Lease obstacle;

    Waiter(Span span, MonoSink<Void> sink) {
      this.span = span;
      this.sink = sink;
    }
  }

  /// Only open handles refer to `anchor`, so once it is collected they have all been forgotten.
  public Storage(TensorSpec spec, Device device, Object anchor, Runnable onRelease) {
    this.device = device;
    this.spec = spec;
    this.onRelease = onRelease;
    this.cleanable = CLEANER.register(anchor, this::reclaim);
  }

  public synchronized void openHandle() {
    checkOpen();
    handles++;
  }

  public void closeHandle() {
    boolean free;
    synchronized (this) {
      if (--handles > 0) {
        return;
      }
      free = newest == null;
    }
    cleanable.clean();
    if (free) {
      release();
    }
  }

  public synchronized void revoke(String why) {
    revoked = why;
  }

  public synchronized void markAddressTaken() {
    checkNotRevoked();
    addressTaken = true;
  }

  public synchronized Lease lease(Span span, boolean write) {
    checkOpen();
    return link(new Lease(this, span, write));
  }

  private Lease link(Lease lease) {
    lease.older = newest;
    if (newest != null) {
      newest.newer = lease;
    }
    newest = lease;
    writers += lease.write ? 1 : 0;
    lease.granted = isGranted(lease);
    return lease;
  }

  synchronized boolean isGranted(Lease lease) {
    return conflict(lease.older, lease.span(), lease.write) == null;
  }

  public synchronized boolean isBeingWritten(Span span) {
    return conflict(newest, span, false) != null;
  }

  private @Nullable Lease conflict(@Nullable Lease from, Span span, boolean write) {
    if (!write && writers == 0) {
      return null;
    }
    for (Lease other = from; other != null; other = other.older) {
      if ((write || other.write) && other.span().overlaps(span)) {
        return other;
      }
    }
    return null;
  }

  void end(Lease lease) {
    boolean free;
    List<Waiter> due;
    synchronized (this) {
      if (lease.ended) {
        return;
      }
      unlink(lease);
      free = handles == 0 && newest == null;
      due = takeDueWaiters(lease);
    }
    if (free) {
      release();
    }
    for (int i = 0; i < due.size(); i++) {
      guarded(due.get(i).sink::success, "A subscriber to released()");
    }
  }

  private void unlink(Lease lease) {
    if (lease.older != null) {
      lease.older.newer = lease.newer;
    }
    if (lease.newer != null) {
      lease.newer.older = lease.older;
    } else {
      newest = lease.older;
    }
    lease.older = null;
    lease.newer = null;
    lease.ended = true;
    writers -= lease.write ? 1 : 0;
  }

  private List<Waiter> takeDueWaiters(Lease ended) {
    List<Waiter> due = waiters == null ? null : waiters.remove(ended);
    if (due == null) {
      return List.of();
    }
    due.removeIf(this::enlist);
    return due;
  }

  public Mono<Void> released(Span span) {
    return Mono.create(sink -> {
      Waiter waiter = new Waiter(span, sink);
      if (enlist(waiter)) {
        sink.onCancel(() -> delist(waiter));
      } else {
        sink.success();
      }
    });
  }

  /// Files a waiter under a lease that is in its way, and returns whether there is one.
  private synchronized boolean enlist(Waiter waiter) {
    waiter.obstacle = conflict(newest, waiter.span, true);
    if (waiter.obstacle == null) {
      return false;
    }
    if (waiters == null) {
      waiters = new HashMap<>();
    }
    return waiters.computeIfAbsent(waiter.obstacle, _ -> new ArrayList<>()).add(waiter);
  }

  private synchronized void delist(Waiter waiter) {
    if (waiter.obstacle != null) {
      requireNonNull(requireNonNull(waiters).get(waiter.obstacle)).remove(waiter);
    }
  }

  private void checkOpen() {
    if (handles == 0) {
      throw new IllegalStateException("tensor " + spec + " is closed");
    }
    checkNotRevoked();
  }

  public boolean isRevoked() {
    return revoked != null;
  }

  public void checkNotRevoked() {
    String why = revoked;
    if (why != null) {
      throw new IllegalStateException("this tensor cannot be used any more: " + why);
    }
  }

  private void reclaim() {
    boolean keep;
    boolean free;
    synchronized (this) {
      if (handles == 0) {
        return;
      }
      // A kernel or a segment may still use an address that was handed out.
      keep = addressTaken;
      handles = keep ? handles : 0;
      free = !keep && newest == null;
    }
    LOG.warn(
        "Tensor {} on {} was never closed. {}",
        spec,
        device,
        keep ? "Its address was taken, so its memory is lost." : "Its memory is reclaimed.");
    if (free) {
      release();
    }
  }

  private void release() {
    guarded(onRelease, "The release callback");
  }

  /// The thread may be a relay's, which the application's errors must not end.
  private void guarded(Runnable callback, String who) {
    try {
      callback.run();
    } catch (Throwable e) {
      LOG.warn(who + " of tensor " + spec + " failed", e);
    }
  }
}
