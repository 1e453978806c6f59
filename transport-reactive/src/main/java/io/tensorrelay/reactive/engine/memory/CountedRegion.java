package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Region;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// A slab, or a mapping of a peer's, that is freed off the loop when its last holder lets go.
public class CountedRegion extends Region {
  private static final Logger LOG = Loggers.getLogger(CountedRegion.class);

  private final AtomicInteger holders = new AtomicInteger(1);
  private final AtomicBoolean pinRequested = new AtomicBoolean();
  private final Queue<Runnable> beforeFree = new ConcurrentLinkedQueue<>();
  private final Runnable free;
  private final Workers workers;
  private volatile @Nullable Accelerator pinnedFor;

  public CountedRegion(Region region, Runnable free, Workers workers) {
    super(region);
    this.free = free;
    this.workers = workers;
  }

  /// Adds a holder. The caller must be one, or borrow from one.
  public final void retain() {
    holders.incrementAndGet();
  }

  public final void release() {
    if (holders.decrementAndGet() == 0) {
      workers.freeing(device().isGpu() || pinnedFor != null).execute(this::dispose);
    }
  }

  /// Adds what to undo before it is freed, which may block. The caller must be a holder.
  public final void beforeFree(Runnable undo) {
    beforeFree.add(undo);
  }

  /// Whether this host memory is pinned. If not, the first call has it pinned in the background.
  final boolean requestPin(Accelerator gpu) {
    if (pinnedFor == null && pinRequested.compareAndSet(false, true)) {
      retain();
      workers.execute(() -> pin(gpu));
    }
    return pinnedFor != null;
  }

  private void pin(Accelerator gpu) {
    try {
      gpu.pin(address(), byteSize());
      pinnedFor = gpu;
    } catch (NativeFailureException e) {
      LOG.warn(
          "{} bytes of host memory stay pageable, so GPU copies of them are slower: {}",
          byteSize(),
          e.getMessage());
    } finally {
      release();
    }
  }

  private void dispose() {
    Accelerator gpu = pinnedFor;
    try {
      beforeFree.forEach(Loop::guarded);
      if (gpu != null) {
        gpu.unpin(address());
      }
    } finally {
      free.run();
    }
  }
}
