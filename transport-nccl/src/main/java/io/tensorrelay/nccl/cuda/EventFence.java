package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import reactor.util.Logger;
import reactor.util.Loggers;

/// A point in the caller's GPU work: the caller's event, or one of ours recorded on its stream.
final class EventFence implements Fence {
  private static final Logger LOG = Loggers.getLogger(EventFence.class);

  private final Driver driver;
  private final PrimaryContext context;
  private final long event;
  private final boolean owned;
  private boolean done;
  private boolean closed;

  private EventFence(Driver driver, PrimaryContext context, long event, boolean owned) {
    this.driver = driver;
    this.context = context;
    this.event = event;
    this.owned = owned;
  }

  static Fence capture(Driver driver, PrimaryContext context, DeviceOrder order) {
    return switch (order) {
      case DeviceOrder.CudaEvent(long event) -> new EventFence(driver, context, event, false);
      case DeviceOrder.CudaStream stream -> {
        if (!stream.isValidOnThisThread()) {
          throw CallerStreams.perThread(
              "this operation does not start on a platform thread that called DeviceOrder.stream for it");
        }
        yield new EventFence(
            driver, context, context.call(() -> recordOn(driver, stream.handle())), true);
      }
    };
  }

  private static long recordOn(Driver driver, long stream) {
    CallerStreams.checkNotCapturing(driver, stream);
    long event = driver.createEvent();
    try {
      driver.recordEvent(event, stream);
      return event;
    } catch (NativeFailureException e) {
      driver.destroyEvent(event);
      throw e;
    }
  }

  @Override
  public boolean isDone() {
    if (!done) {
      if (closed) {
        throw new IllegalStateException("this fence is closed");
      }
      done = context.call(() -> driver.hasFired(event));
    }
    return done;
  }

  @Override
  public void close() {
    boolean destroy = owned && !closed;
    closed = true;
    if (destroy) {
      try {
        context.run(() -> driver.destroyEvent(event));
      } catch (NativeFailureException e) {
        // Only a failed device refuses, and isDone reports that.
        LOG.debug("Could not destroy an event", e);
      }
    }
  }
}
