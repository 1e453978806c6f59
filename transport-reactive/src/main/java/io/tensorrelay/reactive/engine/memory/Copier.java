package io.tensorrelay.reactive.engine.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Poller;
import io.tensorrelay.reactive.engine.loop.Waker;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Copies between any two kinds of memory without holding the loop for long. For the loop's thread.
///
/// What the CPU must carry goes a slice per turn, behind any small copies. What the GPU can carry
/// by itself is queued whole, and small copies have a queue of their own so that they pass large
/// ones.
///
/// A slice is 1 MiB, or 4 MiB from 32 MiB up. Copies of up to 1 MiB within a GPU that are ready
/// together share one kernel launch and one ticket, on a high-priority stream.
public final class Copier implements Poller {
  private static final long SLICE_BYTES = 1 << 20;
  // A copy this large gains nothing from the cache, and HotSpot writes past it from 2.5 MiB up.
  private static final long STREAMED_BYTES = 32 << 20;
  private static final long STREAMED_SLICE_BYTES = 4 << 20;
  private static final int SLICE_RUNS = 4096;

  private final ArrayDeque<Copy> fresh = new ArrayDeque<>();
  private final ArrayDeque<Copy> sliced = new ArrayDeque<>();

  /// Those that a running free keeps from the GPU.
  private final ArrayDeque<Copy> held = new ArrayDeque<>();

  private final @Nullable Accelerator gpu;
  private final @Nullable DeviceQueue urgent;
  private final @Nullable DeviceQueue bulk;
  private long freshHostBytes;
  private boolean calling;
  private @Nullable Waker waker;

  Copier(@Nullable Accelerator gpu) {
    this.gpu = gpu;
    this.urgent = gpu == null ? null : new DeviceQueue(gpu.newUrgentCopyQueue());
    this.bulk = gpu == null ? null : new DeviceQueue(gpu.newCopyQueue());
  }

  /// Has `loop` poll it while it has copies. For the loop.
  public void join(Loop loop) {
    waker = loop.register(this);
  }

  /// Fills `to`, which is not empty, from `from`. The listener is called from a later [#start()] or
  /// [#poll()].
  public void copy(Span to, Span from, CopyListener listener) {
    Copy copy = new Copy(to, from, listener);
    fresh.add(copy);
    if (waker != null) {
      waker.wake();
    }
    freshHostBytes += copy.usesGpu() ? 0 : to.bytes();
  }

  /// How many bytes the CPU has been given to copy since the last [#start()].
  public long freshHostBytes() {
    return freshHostBytes;
  }

  /// Starts the new copies, and finishes those that take only a moment.
  public int start() {
    freshHostBytes = 0;
    int work = fresh.size();
    if (work == 0) {
      return 0;
    }
    try {
      for (int i = 0; i < work; i++) {
        Copy copy = fresh.remove();
        if (nextBytes(copy) < copy.to.bytes() || !advance(copy)) {
          sliced.add(copy);
        }
      }
    } finally {
      submit();
    }
    return work + pollDevice();
  }

  @Override
  public int poll() {
    if (!held.isEmpty()) {
      resume();
    }
    int work = start();
    if (!sliced.isEmpty()) {
      work++;
      try {
        if (advance(sliced.element())) {
          sliced.remove();
        }
      } finally {
        submit();
      }
    }
    return work + pollDevice();
  }

  private void resume() {
    boolean open = tryBeginCalls();
    held.removeIf(copy -> (open || copy.listener.isAbandoned()) && fresh.add(copy));
  }

  private boolean tryBeginCalls() {
    calling = calling || requireNonNull(gpu).tryBeginCalls();
    return calling;
  }

  /// Starts all that was queued, so that no free can come between.
  private void submit() {
    if (calling) {
      calling = false;
      try {
        requireNonNull(urgent).submit();
        requireNonNull(bulk).submit();
      } finally {
        requireNonNull(gpu).endCalls();
      }
    }
  }

  private int pollDevice() {
    return urgent == null || bulk == null ? 0 : urgent.poll() + bulk.poll();
  }

  @Override
  public boolean trySleep() {
    return !isBusy();
  }

  @Override
  public boolean isBusy() {
    return !fresh.isEmpty()
        || !sliced.isEmpty()
        || !held.isEmpty()
        || (urgent != null && urgent.isBusy())
        || (bulk != null && bulk.isBusy());
  }

  /// Frees the device's queues. May block.
  void close() {
    Stream.of(urgent, bulk).filter(Objects::nonNull).forEach(DeviceQueue::close);
  }

  /// Copies or queues the next slice, and returns whether that was the last, or the copy is held.
  private boolean advance(Copy copy) {
    if (!copy.listener.isAbandoned()) {
      if (copy.usesGpu() && !tryBeginCalls()) {
        held.add(copy);
        return true;
      }
      long bytes = nextBytes(copy);
      try {
        move(copy, copy.to.slice(copy.copied, bytes), copy.from.slice(copy.copied, bytes));
      } catch (RuntimeException e) {
        copy.fail(e);
      }
      copy.copied += bytes;
      if (copy.failure == null && copy.copied < copy.to.bytes()) {
        return false;
      }
    }
    if (copy.usesGpu() && copy.copied > 0) {
      queueOf(copy).add(copy);
    } else {
      copy.finish();
    }
    return true;
  }

  private long nextBytes(Copy copy) {
    long left = copy.to.bytes() - copy.copied;
    if (isUnaided(copy)) {
      return left;
    }
    boolean streamed = !copy.usesGpu() && copy.to.bytes() >= STREAMED_BYTES;
    long bytes = Math.min(left, streamed ? STREAMED_SLICE_BYTES : SLICE_BYTES);
    // A piece that the driver copies from pageable memory costs microseconds.
    int runs = copy.usesGpu() ? SLICE_RUNS / 64 : SLICE_RUNS;
    return Math.min(
        copy.to.slice(copy.copied, bytes).bytesInRuns(runs),
        copy.from.slice(copy.copied, bytes).bytesInRuns(runs));
  }

  private void move(Copy copy, Span to, Span from) {
    if (!copy.usesGpu()) {
      to.copyFrom(from);
    } else if (isUnaided(copy)) {
      queueOf(copy).queue.copy(to, from);
    } else {
      queueOf(copy).queue.copyInPieces(to, from);
    }
  }

  /// Whether the GPU can reach both sides without the CPU's help.
  private boolean isUnaided(Copy copy) {
    return copy.usesGpu() && isReachable(copy.from.region()) && isReachable(copy.to.region());
  }

  private boolean isReachable(Region region) {
    return region.device().isGpu()
        || (region instanceof CountedRegion counted && counted.requestPin(requireNonNull(gpu)));
  }

  private DeviceQueue queueOf(Copy copy) {
    return requireNonNull(copy.to.bytes() <= SLICE_BYTES ? urgent : bulk);
  }
}
