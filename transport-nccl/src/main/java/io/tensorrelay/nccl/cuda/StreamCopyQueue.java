package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.spi.CopyQueue;

/// Copies on a stream of their own. Nothing here allocates.
final class StreamCopyQueue implements CopyQueue {
  /// A query costs a sixth of a small copy, so it is kept for a ticket that is this late.
  private static final long QUERY_AFTER_NS = 2_000_000;

  private final Driver driver;
  private final TicketStream stream;
  private long awaited;
  private long queryAtNs;
  private boolean closed;

  StreamCopyQueue(Driver driver, TicketStream stream) {
    this.driver = driver;
    this.stream = stream;
  }

  @Override
  public void copy(long destination, long source, long bytes) {
    enter();
    try {
      driver.copy(destination, source, bytes, stream.handle());
    } finally {
      stream.leave();
    }
  }

  @Override
  public long submit() {
    enter();
    try {
      return stream.ticket();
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
    }
  }
}
