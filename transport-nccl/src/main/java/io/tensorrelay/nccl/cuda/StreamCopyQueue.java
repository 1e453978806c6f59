package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;

/// Copies on a stream of their own. Small ones within the device that are submitted together share
/// a launch.
final class StreamCopyQueue implements CopyQueue {
  /// A query costs a sixth of a small copy, so it is kept for a ticket that is this late.
  private static final long QUERY_AFTER_NS = 2_000_000;

  // Above this, the copy itself takes as long as a launch.
  private static final long BATCHED_BYTES = 1 << 20;

  private final Gpu gpu;
  private final CopyBatch batch;
  private final RunCopier runs;
  private final Runnable onClosed;
  private final TicketStream stream;
  private long awaited;
  private long queryAtNs;
  private @Nullable NativeFailureException batchFailure;
  private boolean closed;

  StreamCopyQueue(Gpu gpu, TicketStream stream, RunCopier runs, Runnable onClosed) {
    this.gpu = gpu;
    this.batch = gpu.newBatch(stream);
    this.runs = runs;
    this.onClosed = onClosed;
    this.stream = stream;
  }

  @Override
  public void copy(long destination, long source, long bytes) {
    enter();
    try {
      gpu.driver().copy(destination, source, bytes, stream.handle());
    } finally {
      stream.leave();
    }
  }

  @Override
  public void copy(Span destination, Span source) {
    boolean scattered = destination.isScattered() || source.isScattered();
    if (scattered
        && !gpu.capabilities().sameHostPointers()
        && !(destination.isOnGpu() && source.isOnGpu())) {
      // A kernel would fault on the host's address, which the driver's own copies translate.
      copyInPieces(destination, source);
    } else if (scattered) {
      enter();
      try {
        runs.copy(destination, source);
      } finally {
        stream.leave();
      }
    } else if (destination.bytes() > BATCHED_BYTES || !destination.isOnGpu() || !source.isOnGpu()) {
      copy(destination.address(), source.address(), destination.bytes());
    } else {
      batch.add(destination.address(), source.address(), destination.bytes());
      if (batch.isFull()) {
        flushFullBatch();
      }
    }
  }

  @Override
  public long submit() {
    enter();
    try {
      batch.flush();
      if (batchFailure != null) {
        throw batchFailure;
      }
      return stream.ticket();
    } catch (NativeFailureException e) {
      // The caller will give up every copy, so none may still be running.
      batchFailure = null;
      gpu.driver().synchronize(stream.handle());
      throw e;
    } finally {
      stream.leave();
    }
  }

  @Override
  public long finished() {
    long finished = stream.finished();
    if (finished < stream.issued() && !closed) {
      watch(finished + 1);
    }
    return finished;
  }

  /// A failure here belongs to every copy of the batch, so it is kept for [#submit()] to throw.
  private void flushFullBatch() {
    enter();
    try {
      batch.flush();
    } catch (NativeFailureException e) {
      batchFailure = e;
    } finally {
      stream.leave();
    }
  }

  private void watch(long ticket) {
    long nowNs = System.nanoTime();
    if (ticket != awaited) {
      awaited = ticket;
      queryAtNs = nowNs + QUERY_AFTER_NS;
    } else if (nowNs - queryAtNs > 0) {
      stream.check();
      queryAtNs = nowNs + QUERY_AFTER_NS;
    }
  }

  private void enter() {
    if (closed) {
      throw new IllegalStateException("this copy queue is closed");
    }
    stream.enter();
  }

  @Override
  public void close() {
    if (!closed) {
      closed = true;
      stream.close();
      onClosed.run();
      gpu.whenIdle(runs::free);
    }
  }
}
