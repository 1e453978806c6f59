package io.tensorrelay.reactive.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Copies between any two kinds of memory without holding the loop for long. For the loop's thread.
///
/// What the CPU must carry goes a slice per turn, behind any small copies. What the GPU can carry
/// by itself is queued whole, and all of one turn shares a ticket.
public final class Copier {
  private static final long SLICE_BYTES = 1 << 20;

  private final ArrayDeque<Job> fresh = new ArrayDeque<>();
  private final ArrayDeque<Job> sliced = new ArrayDeque<>();
  private final List<Job> unsubmitted = new ArrayList<>();
  private final ArrayDeque<Job> onDevice = new ArrayDeque<>();
  private final @Nullable Accelerator gpu;
  private final @Nullable CopyQueue queue;

  private static final class Job {
    final Span to;
    final Region from;
    final long fromOffset;
    final CopyListener listener;
    long copied;
    long ticket;
    @Nullable Cause failure;

    Job(Span to, Region from, long fromOffset, CopyListener listener) {
      this.to = to;
      this.from = from;
      this.fromOffset = fromOffset;
      this.listener = listener;
    }

    boolean usesGpu() {
      return to.isOnGpu() || from.device().isGpu();
    }
  }

  Copier(@Nullable Accelerator gpu) {
    this.gpu = gpu;
    this.queue = gpu == null ? null : gpu.newCopyQueue();
  }

  /// Fills `to`, which is not empty, from `from`. The listener is called from a later [#poll()].
  public void copy(Span to, Region from, long fromOffset, CopyListener listener) {
    if (from instanceof CountedRegion counted) {
      counted.retain();
    }
    fresh.add(new Job(to, from, fromOffset, listener));
  }

  public int poll() {
    int work = fresh.size();
    for (int i = 0; i < work; i++) {
      start(fresh.remove());
    }
    Job head = sliced.peek();
    if (head != null) {
      work++;
      if (advance(head, SLICE_BYTES)) {
        settle(sliced.remove());
      }
    }
    return unsubmitted.isEmpty() && onDevice.isEmpty()
        ? work
        : work + pollDevice(requireNonNull(queue));
  }

  public boolean isBusy() {
    return !fresh.isEmpty() || !sliced.isEmpty() || !onDevice.isEmpty();
  }

  /// Frees the device's queue. May block.
  void close() {
    if (queue != null && !isBusy()) {
      queue.close();
    }
  }

  private void start(Job job) {
    boolean direct = job.usesGpu() && (isReachable(job.from) && isReachable(job.to.region()));
    if (direct || job.to.bytes() <= SLICE_BYTES) {
      advance(job, job.to.bytes());
      settle(job);
    } else {
      sliced.add(job);
    }
  }

  private boolean isReachable(Region region) {
    return region.device().isGpu()
        || (region instanceof CountedRegion counted && counted.requestPin(requireNonNull(gpu)));
  }

  /// Copies or queues up to `limit` more bytes, and returns whether there is nothing left to do.
  private boolean advance(Job job, long limit) {
    if (job.listener.isAbandoned()) {
      return true;
    }
    long bytes = Math.min(limit, job.to.bytes() - job.copied);
    long from = job.fromOffset + job.copied;
    try {
      if (job.usesGpu()) {
        requireNonNull(queue).copy(job.to.address() + job.copied, job.from.address() + from, bytes);
      } else {
        MemorySegment.copy(
            job.from.segment(),
            from,
            job.to.region().segment(),
            job.to.offset() + job.copied,
            bytes);
      }
    } catch (RuntimeException e) {
      job.failure = failure(e);
      return true;
    }
    job.copied += bytes;
    return job.copied == job.to.bytes();
  }

  private void settle(Job job) {
    if (job.usesGpu() && job.copied > 0) {
      unsubmitted.add(job);
    } else {
      finish(job);
    }
  }

  private int pollDevice(CopyQueue device) {
    long finished;
    try {
      submit(device);
      finished = device.finished();
    } catch (NativeFailureException e) {
      // Such an error ends the context, so the device has let go of everything.
      onDevice.addAll(unsubmitted);
      unsubmitted.clear();
      onDevice.forEach(job -> job.failure = failure(e));
      finished = Long.MAX_VALUE;
    }
    int work = 0;
    for (; !onDevice.isEmpty() && onDevice.element().ticket <= finished; work++) {
      finish(onDevice.remove());
    }
    return work;
  }

  private void submit(CopyQueue device) {
    if (!unsubmitted.isEmpty()) {
      long ticket = device.submit();
      for (int i = 0; i < unsubmitted.size(); i++) {
        unsubmitted.get(i).ticket = ticket;
        onDevice.add(unsubmitted.get(i));
      }
      unsubmitted.clear();
    }
  }

  private static void finish(Job job) {
    if (job.from instanceof CountedRegion counted) {
      counted.release();
    }
    job.listener.onCopied(job.failure);
  }

  private static Cause failure(RuntimeException e) {
    return arrival -> new NativeFailureException("a copy failed: " + e.getMessage(), arrival, e);
  }
}
