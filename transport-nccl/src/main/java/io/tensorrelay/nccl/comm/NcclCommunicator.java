package io.tensorrelay.nccl.comm;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.cuda.TicketStream;
import io.tensorrelay.nccl.ffi.Malloc;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Communicator;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;

/// A group's blocking communicator, with its stream.
final class NcclCommunicator implements Communicator {
  /// A call that is still inside NCCL after this long waits for a peer, and only an abort ends it.
  private static final long LEAVE_LIMIT_MS = 500;

  private static final long CAPTURE_POLL_NS = 100_000;
  private static final int NO_COLOR = -1;

  private final Nccl nccl;
  private final Gpu gpu;
  private final Nccl.Config config;
  private final boolean compose;
  private final TicketStream stream;
  private final long event;
  private final FirstUses firstUses = new FirstUses();

  /// Held around every use of the handle, which ending frees.
  private final Semaphore inUse = new Semaphore(1);

  private volatile @Nullable CallWriter connected;
  private volatile int rank;
  private volatile boolean ended;

  NcclCommunicator(Nccl nccl, Gpu gpu, Nccl.Config config, boolean compose) {
    this.nccl = nccl;
    this.gpu = gpu;
    this.config = config;
    this.compose = compose;
    this.stream = gpu.newStream();
    this.event = gpu.context().call(gpu.driver()::createEvent);
    gpu.gate().add(stream);
  }

  @Override
  public long stream() {
    return stream.handle();
  }

  @Override
  public long handle() {
    CallWriter writer = connected;
    return writer == null || ended ? 0 : writer.communicator();
  }

  @Override
  public int rank() {
    return rank;
  }

  @Override
  public int size() {
    return requireNonNull(connected).size();
  }

  @Override
  public void connect(byte[] id, int ownRank, int size) {
    adopt(gpu.context().call(() -> nccl.init(id, ownRank, size, config)));
  }

  @Override
  public void split(int color, int key, @Nullable Communicator child) {
    long made;
    long parent = acquire().communicator();
    try {
      made =
          gpu.context()
              .call(() -> nccl.collectives().split(parent, child == null ? NO_COLOR : color, key));
    } finally {
      inUse.release();
    }
    if (child != null) {
      ((NcclCommunicator) child).adopt(made);
    }
  }

  /// Runs `calls` on the handle, unless it has ended, and returns whether they ran.
  boolean withHandle(LongConsumer calls) {
    inUse.acquireUninterruptibly();
    try {
      long communicator = handle();
      if (communicator != 0) {
        calls.accept(communicator);
      }
      return communicator != 0;
    } finally {
      inUse.release();
    }
  }

  int trafficClass() {
    return config.trafficClass();
  }

  /// An init cannot be interrupted, so it may return to a communicator that has ended meanwhile.
  private void adopt(long communicator) {
    rank = nccl.collectives().rank(communicator);
    CallWriter writer =
        new CallWriter(nccl, communicator, nccl.collectives().size(communicator), compose);
    synchronized (this) {
      if (!ended) {
        connected = writer;
        return;
      }
    }
    end(nccl::abort, communicator);
    throw endedError();
  }

  @Override
  public long post(Launch launch) {
    awaitCaptures(launch.streams());
    gpu.gate().enter();
    boolean gated = true;
    try {
      // It stays so after a failure, which may leave kernels that no ticket follows.
      stream.setUntracked(true);
      if (firstUses.add(launch.together())) {
        // Ranks that held their gates while they waited for each other could wait in a circle.
        gpu.gate().leave();
        gated = false;
      }
      long ticket = issue(launch);
      stream.setUntracked(false);
      return ticket;
    } finally {
      if (gated) {
        gpu.gate().leave();
      }
    }
  }

  /// A capture that has begun since the subscription would take the launch into its graph.
  private void awaitCaptures(List<Long> streams) {
    for (long other : streams) {
      while (other != stream.handle()
          && !ended
          && gpu.context().call(() -> gpu.driver().isCapturing(other))) {
        LockSupport.parkNanos(CAPTURE_POLL_NS);
      }
    }
  }

  private long issue(Launch launch) {
    CallWriter writer = acquire();
    try {
      stream.enter();
      try {
        List<Long> streams = launch.streams();
        long main = streams.getFirst();
        for (int i = 1; i < streams.size(); i++) {
          order(streams.get(i), main);
        }
        copy(launch.before(), main);
        writer.write(launch.together(), main);
        if (ended) {
          throw endedError();
        }
        copy(launch.after(), main);
        for (int i = 1; i < streams.size(); i++) {
          order(main, streams.get(i));
        }
        order(main, stream.handle());
        return stream.ticket();
      } finally {
        stream.leave();
      }
    } finally {
      inUse.release();
    }
  }

  private void copy(List<Call> copies, long on) {
    for (int i = 0; i < copies.size(); i++) {
      Call copy = copies.get(i);
      gpu.driver().copy(copy.to().address(), copy.from().address(), copy.from().bytes(), on);
    }
  }

  private void order(long earlier, long later) {
    if (earlier != later) {
      gpu.driver().recordEvent(event, earlier);
      gpu.driver().awaitEvent(later, event);
    }
  }

  private CallWriter acquire() {
    inUse.acquireUninterruptibly();
    CallWriter writer = connected;
    if (ended || writer == null) {
      inUse.release();
      throw endedError();
    }
    return writer;
  }

  @Override
  public long finished() {
    return stream.finished();
  }

  @Override
  public void checkHealth() {
    if (inUse.tryAcquire()) {
      try {
        CallWriter writer = connected;
        if (!ended && writer != null) {
          nccl.checkCommunicator(writer.communicator());
          stream.check();
        }
      } finally {
        inUse.release();
      }
    }
  }

  @Override
  public void close() {
    endWith(nccl::destroy);
  }

  @Override
  public void abort() {
    endWith(nccl::abort);
  }

  private void endWith(LongConsumer free) {
    CallWriter writer;
    synchronized (this) {
      if (ended) {
        return;
      }
      ended = true;
      writer = connected;
    }
    boolean alone = awaitLeaving();
    try {
      try {
        if (writer != null) {
          end(free, writer.communicator());
        }
      } finally {
        if (!alone) {
          inUse.acquireUninterruptibly();
        }
        inUse.release();
      }
      stream.close();
      gpu.context().run(() -> gpu.driver().destroyEvent(event));
    } finally {
      gpu.gate().remove(stream);
      Malloc.trim();
    }
  }

  private void end(LongConsumer free, long communicator) {
    gpu.gate().end(stream, () -> gpu.context().run(() -> free.accept(communicator)));
  }

  private boolean awaitLeaving() {
    try {
      return inUse.tryAcquire(LEAVE_LIMIT_MS, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }

  private static NativeFailureException endedError() {
    return new NativeFailureException("the communicator has ended");
  }
}
