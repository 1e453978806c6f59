package io.tensorrelay.tensor;

import static java.util.Objects.requireNonNull;

import java.lang.ref.Cleaner;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The memory behind a set of handles. It is released when no handle is open and no lease is held.
///
/// The monitor guards all state. Callbacks run outside it.
final class Storage {
  private static final Logger LOG = Loggers.getLogger(Tensor.class);
  private static final Cleaner CLEANER = Cleaner.create();

  final Region region;
  private final Runnable onRelease;
  private final TensorSpec spec;
  private final Cleaner.Cleanable cleanable;

  private int handles = 1;
  private int writers;
  private boolean addressTaken;
  private @Nullable Lease newest;
  private @Nullable List<Waiter> waiters;

  private record Waiter(long offset, long bytes, MonoSink<Void> sink) {}

  /// Only open handles refer to `anchor`, so once it is collected they have all been forgotten.
  Storage(Region region, TensorSpec spec, Object anchor, Runnable onRelease) {
    this.region = region;
    this.spec = spec;
    this.onRelease = onRelease;
    this.cleanable = CLEANER.register(anchor, this::reclaim);
  }

  synchronized void openHandle() {
    checkOpen();
    handles++;
  }

  void closeHandle() {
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

  synchronized void markAddressTaken() {
    addressTaken = true;
  }

  synchronized Lease lease(long offset, long bytes, boolean write) {
    checkOpen();
    return link(new Lease(this, offset, bytes, write));
  }

  /// A second read lease on the bytes of `lease`, unless that one has ended.
  synchronized @Nullable Lease share(Lease lease) {
    if (lease.ended) {
      return null;
    }
    return link(new Lease(this, lease.offset(), lease.byteSize(), false));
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
    return !conflicts(lease.older, lease.offset(), lease.byteSize(), lease.write);
  }

  synchronized boolean isBeingWritten(long offset, long bytes) {
    return conflicts(newest, offset, bytes, false);
  }

  private boolean conflicts(@Nullable Lease from, long offset, long bytes, boolean write) {
    if (!write && writers == 0) {
      return false;
    }
    for (Lease other = from; other != null; other = other.older) {
      if ((write || other.write) && other.overlaps(offset, bytes)) {
        return true;
      }
    }
    return false;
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
      due = takeDueWaiters();
    }
    if (free) {
      release();
    }
    for (int i = 0; i < due.size(); i++) {
      due.get(i).sink().success();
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

  private List<Waiter> takeDueWaiters() {
    if (waiters == null || waiters.isEmpty()) {
      return List.of();
    }
    List<Waiter> due = waiters.stream().filter(this::isDue).toList();
    waiters.removeAll(due);
    return due;
  }

  private boolean isDue(Waiter waiter) {
    return !conflicts(newest, waiter.offset(), waiter.bytes(), true);
  }

  Mono<Void> released(long offset, long bytes) {
    return Mono.create(sink -> {
      Waiter waiter = new Waiter(offset, bytes, sink);
      if (enlist(waiter)) {
        sink.onCancel(() -> delist(waiter));
      } else {
        sink.success();
      }
    });
  }

  private synchronized boolean enlist(Waiter waiter) {
    if (isDue(waiter)) {
      return false;
    }
    if (waiters == null) {
      waiters = new ArrayList<>();
    }
    return waiters.add(waiter);
  }

  private synchronized void delist(Waiter waiter) {
    requireNonNull(waiters).remove(waiter);
  }

  private void checkOpen() {
    if (handles == 0) {
      throw new IllegalStateException("tensor " + spec + " is closed");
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
        region.device(),
        keep ? "Its address was taken, so its memory is lost." : "Its memory is reclaimed.");
    if (free) {
      release();
    }
  }

  private void release() {
    try {
      onRelease.run();
    } catch (RuntimeException e) {
      LOG.warn("The release callback of tensor " + spec + " failed", e);
    }
  }
}
