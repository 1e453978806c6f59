package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.util.concurrent.atomic.AtomicLong;

/// A non-blocking stream that reports its progress by writing rising tickets into pinned memory,
/// which is quicker than an event and takes no native call to poll.
///
/// One platform thread at a time issues work. Any thread may read the progress, also after close.
public final class TicketStream implements Gate.Launcher {
  private final Driver driver;
  private final PrimaryContext context;
  private final TicketSlots slots;
  private final MemorySegment scratch = Arena.ofAuto().allocate(ValueLayout.JAVA_LONG);
  private final MemorySegment slot;
  private final long base;
  private final long handle;
  private final AtomicLong issued = new AtomicLong();
  private volatile boolean untracked;
  private int entered;

  /// Needs a current context.
  TicketStream(Driver driver, PrimaryContext context, TicketSlots slots, boolean urgent) {
    this.driver = driver;
    this.context = context;
    this.slots = slots;
    this.slot = slots.take();
    this.base = TicketSlots.read(slot);
    this.handle = urgent ? driver.createUrgentStream() : driver.createStream();
  }

  public long handle() {
    return handle;
  }

  /// Makes the stream's context current until [#leave()].
  public void enter() {
    entered = context.enter(scratch);
  }

  public void leave() {
    context.leave(entered, scratch);
  }

  /// Queues the next ticket behind the work so far, between [#enter()] and [#leave()].
  public long ticket() {
    long ticket = issued.getPlain() + 1;
    driver.writeValue(handle, slot.address(), base + ticket);
    issued.setRelease(ticket);
    return ticket;
  }

  /// The highest ticket that the device has written.
  public long finished() {
    // After close, the slot's next owner counts on from here.
    return Math.min(TicketSlots.read(slot) - base, issued.getAcquire());
  }

  public long issued() {
    return issued.getAcquire();
  }

  /// Says whether kernels may run that no ticket follows. While they may, it is not idle.
  public void setUntracked(boolean untracked) {
    this.untracked = untracked;
  }

  @Override
  public boolean isIdle() {
    return !untracked && finished() == issued();
  }

  /// Throws if the device has failed, which leaves a ticket unwritten for ever.
  public void check() {
    enter();
    try {
      var _ = driver.isStreamIdle(handle);
    } finally {
      leave();
    }
  }

  /// Waits for the stream's work, and frees it. Call it once.
  public void close() {
    context.run(() -> {
      driver.synchronize(handle);
      driver.destroyStream(handle);
    });
    slots.give(slot);
  }
}
