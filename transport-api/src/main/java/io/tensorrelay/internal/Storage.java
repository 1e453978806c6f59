package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.ref.Cleaner;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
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
  private static final AtomicLong RECLAIMED = new AtomicLong();

  private final Device device;
  private final Runnable onRelease;
  private final TensorSpec spec;
  private final Cleaner.@Nullable Cleanable cleanable;

  private int handles = 1;
  private int writers;
  private boolean addressTaken;
  private volatile @Nullable String revoked;
  private @Nullable Lease newest;
  private @Nullable Map<Lease, List<Waiter>> waiters;

  /// Waits for a lease to be granted or, without one, for all leases on a span to end. It is looked
  /// at again only when the lease in its way changes.
  private static final class Waiter {
    final Span span;
    final @Nullable Lease lease;
    final MonoSink<Void> sink;
    @Nullable Lease obstacle;
    @Nullable Throwable failure;

    Waiter(Span span, @Nullable Lease lease, MonoSink<Void> sink) {
      this.span = span;
      this.lease = lease;
      this.sink = sink;
    }
  }

  public Storage(TensorSpec spec, Device device, Anchor anchor, Runnable onRelease) {
    this.device = device;
    this.spec = spec;
    this.onRelease = onRelease;
    this.cleanable =
        onRelease.equals(Collected.BY_COLLECTOR) ? null : CLEANER.register(anchor, this::reclaim);
  }

  /// Whether the collector owns it, so that its handles are not counted.
  public boolean isCollected() {
    return cleanable == null;
  }

  /// How many memories of this process were reclaimed because their handles had been lost.
  public static long reclaimed() {
    return RECLAIMED.get();
  }

  public synchronized void openHandle() {
    checkOpen();
    handles += isCollected() ? 0 : 1;
  }

  public void closeHandle() {
    boolean free;
    synchronized (this) {
      if (--handles > 0) {
        return;
      }
      free = newest == null;
    }
    requireNonNull(cleanable).clean();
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

  /// The bytes of `plain` as a segment that the application may keep.
  public MemorySegment view(Anchor anchor, MemorySegment plain) {
    if (!(onRelease instanceof Reusable memory)) {
      markAddressTaken();
      return plain;
    }
    // A handle of its own, or a close on another thread could release the memory meanwhile.
    openHandle();
    try {
      MemorySegment view = anchor.viewOf(memory);
      return view.asSlice(plain.address() - view.address(), plain.byteSize());
    } finally {
      closeHandle();
    }
  }

  /// The bytes of `plain`, which the application may use until `arena` is closed.
  public MemorySegment confine(MemorySegment plain, Arena arena) {
    return onRelease instanceof Reusable memory ? memory.confine(plain, arena) : plain;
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
    return obstacleOf(lease) == null;
  }

  private @Nullable Lease obstacleOf(Lease lease) {
    if (!lease.write && writers == 0) {
      return null;
    }
    for (Lease other = lease.older; other != null; other = other.older) {
      if ((other.write || (lease.write && !other.abandoned))
          && other.span().overlaps(lease.span())) {
        return other;
      }
    }
    return null;
  }

  private @Nullable Lease holderOf(Span span) {
    Lease holder = newest;
    while (holder != null && !holder.span().overlaps(span)) {
      holder = holder.older;
    }
    return holder;
  }

  void abandon(Lease lease) {
    List<Waiter> due;
    synchronized (this) {
      lease.abandoned = true;
      due = takeDueWaiters(lease);
    }
    signal(due);
  }

  void fail(Lease lease, Throwable cause) {
    List<Waiter> due;
    synchronized (this) {
      lease.failure = cause;
      due = takeDueWaiters(lease);
    }
    signal(due);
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
    signal(due);
  }

  private void signal(List<Waiter> due) {
    for (int i = 0; i < due.size(); i++) {
      Waiter waiter = due.get(i);
      guarded(() -> signal(waiter), "A subscriber to released()");
    }
  }

  private void signal(Waiter waiter) {
    Throwable cause = waiter.failure;
    if (cause == null) {
      waiter.sink.success();
    } else {
      waiter.sink.error(
          new NativeFailureException(
              "the GPU cannot say whether it still uses " + spec + ": " + cause,
              Arrival.NO,
              cause));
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

  private List<Waiter> takeDueWaiters(Lease changed) {
    List<Waiter> due = waiters == null ? null : waiters.remove(changed);
    if (due == null) {
      return List.of();
    }
    due.removeIf(this::enlist);
    return due;
  }

  public Mono<Void> released(Span span) {
    return Mono.create(sink -> await(new Waiter(span, null, sink)));
  }

  Mono<Void> whenGranted(Lease lease) {
    return Mono.create(sink -> await(new Waiter(lease.span(), lease, sink)));
  }

  private void await(Waiter waiter) {
    if (enlist(waiter)) {
      waiter.sink.onCancel(() -> delist(waiter));
    } else {
      signal(waiter);
    }
  }

  /// Files a waiter under a lease that is in its way, and returns whether it has to wait.
  private synchronized boolean enlist(Waiter waiter) {
    Lease obstacle = waiter.lease == null ? holderOf(waiter.span) : obstacleOf(waiter.lease);
    waiter.failure = obstacle == null ? null : obstacle.failure;
    waiter.obstacle = waiter.failure == null ? obstacle : null;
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
      // A kernel may still use an address that was handed out.
      keep = addressTaken;
      handles = keep ? handles : 0;
      free = !keep && newest == null;
    }
    if (free) {
      release();
    }
    RECLAIMED.addAndGet(keep ? 0 : 1);
    LOG.warn(
        "Tensor {} on {} was never closed. {}",
        spec,
        device,
        keep ? "Its address was taken, so its memory is lost." : "Its memory is reclaimed.");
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
