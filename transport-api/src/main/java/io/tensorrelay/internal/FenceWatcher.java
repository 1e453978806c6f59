package io.tensorrelay.internal;

import io.tensorrelay.tensor.Fence;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Ends leases when their fences pass. It has its own thread because tensors outlive their relay.
///
/// An error is no proof that the GPU has let go, so it frees nothing, and the fence is asked again.
public final class FenceWatcher {
  private static final Logger LOG = Loggers.getLogger(FenceWatcher.class);
  private static final long POLL_NS = 50_000;
  private static final long FAILED_POLL_NS = 100_000_000;

  /// How long a fence may give nothing but errors before those who wait for it hear of them.
  private static final long PATIENCE_NS = 1_000_000_000;

  private static final Queue<Watch> WATCHES = new ConcurrentLinkedQueue<>();
  private static volatile @Nullable Thread thread;

  private FenceWatcher() {}

  /// Keeps the lease even if this throws for want of a thread: the next call starts one.
  public static void closeWhenDone(Fence fence, Lease lease) {
    WATCHES.add(new Watch(fence, lease));
    Thread watcher = thread;
    LockSupport.unpark(watcher != null ? watcher : start());
  }

  private static synchronized Thread start() {
    if (thread == null) {
      thread = Thread.ofPlatform().name("tensor-relay-fences").daemon().start(FenceWatcher::run);
    }
    return thread;
  }

  private static void run() {
    while (true) {
      long pauseNs = FAILED_POLL_NS;
      try {
        WATCHES.removeIf(Watch::poll);
        if (WATCHES.isEmpty()) {
          pauseNs = Long.MAX_VALUE;
        } else if (WATCHES.stream().anyMatch(watch -> !watch.failed)) {
          pauseNs = POLL_NS;
        }
      } catch (OutOfMemoryError full) {
        // Every watch is still queued, for when the heap has room again.
      }
      LockSupport.parkNanos(pauseNs);
    }
  }

  private static final class Watch {
    private final Fence fence;
    private final Lease lease;
    private long answeredNs = System.nanoTime();
    private boolean failed;

    Watch(Fence fence, Lease lease) {
      this.fence = fence;
      this.lease = lease;
    }

    /// Returns whether the fence has passed, and the lease has ended.
    boolean poll() {
      try {
        if (!fence.isDone()) {
          answeredNs = System.nanoTime();
          return false;
        }
      } catch (Throwable e) {
        onError(e);
        return false;
      }
      try (lease) {
        fence.close();
      } catch (Throwable e) {
        LOG.warn("Could not free a fence", e);
      }
      return true;
    }

    private void onError(Throwable error) {
      if (!failed && System.nanoTime() - answeredNs > PATIENCE_NS) {
        lease.fail(error);
        failed = true;
        LOG.warn("The GPU cannot say whether it still uses a tensor, whose memory is kept", error);
      }
    }
  }
}
