package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;

/// Makes the fences of one GPU, which are all that it knows of the application's work. Thread-safe.
final class CallerFences {
  private static final long POLL_NS = 1_000_000;

  /// Far longer than between two polls, and enough for a retry to name an abandoned fence's work.
  private static final long RECENT_NS = 250_000_000;

  private final Driver driver;
  private final PrimaryContext context;
  private final TicketSlots slots;
  private final Gate gate;
  private final LongSupplier clock;
  private final Set<CallerFence> open = ConcurrentHashMap.newKeySet();

  /// Never destroyed, since that would wait for a running free.
  private final Queue<Long> spareEvents = new ConcurrentLinkedQueue<>();

  /// Never recorded, so a query says only whether the device has failed.
  private final long blankEvent;

  CallerFences(Driver driver, PrimaryContext context, Gate gate, LongSupplier clock) {
    this.driver = driver;
    this.context = context;
    this.slots = new TicketSlots(driver, Long.BYTES);
    this.gate = gate;
    this.clock = clock;
    this.blankEvent = context.call(driver::createEvent);
    // They are needed only during a free, which is no time to allocate them.
    context.run(slots::grow);
  }

  Fence capture(DeviceOrder order) {
    return switch (order) {
      case DeviceOrder.CudaEvent(long event) -> open(() -> hasFired(event), () -> {});
      case DeviceOrder.CudaStream stream -> {
        if (!stream.isValidOnThisThread()) {
          throw CallerStreams.perThread(
              "this operation does not start on a platform thread that called DeviceOrder.stream for it");
        }
        yield context.call(() -> captureOn(stream.handle()));
      }
    };
  }

  /// Waits for the work behind the fences that are open now. A free would wait for it too, but
  /// would stop all launches meanwhile. Later fences do not count, as a busy GPU always has one.
  void awaitPassed() {
    List<CallerFence> awaited;
    do {
      awaited = List.copyOf(open);
      for (CallerFence fence : awaited) {
        while (fence.wasPendingWithin(RECENT_NS)) {
          LockSupport.parkNanos(POLL_NS);
        }
      }
    } while (awaited.stream().anyMatch(CallerFence::isAbandoned));
  }

  private Fence captureOn(long stream) {
    CallerStreams.checkNotCapturing(driver, stream);
    if (!gate.tryBeginCalls()) {
      return writeTicket(stream);
    }
    try {
      return recordEvent(stream);
    } finally {
      gate.endCalls();
    }
  }

  private Fence recordEvent(long stream) {
    long event = Objects.requireNonNullElseGet(spareEvents.poll(), driver::createEvent);
    try {
      driver.recordEvent(event, stream);
    } catch (RuntimeException e) {
      spareEvents.add(event);
      throw e;
    }
    return open(() -> hasFired(event), () -> spareEvents.add(event));
  }

  /// A running free holds up an event, but not a write. Events are still the rule: a stream takes
  /// any number of them, and only about a thousand writes.
  private Fence writeTicket(long stream) {
    MemorySegment slot = slots.take();
    long ticket = TicketSlots.read(slot) + 1;
    try {
      driver.writeValue(stream, slot.address(), ticket);
    } catch (RuntimeException e) {
      slots.give(slot);
      throw e;
    }
    return open(
        () -> hasFired(blankEvent) && TicketSlots.read(slot) == ticket,
        () -> slots.giveOnceWritten(slot, ticket));
  }

  private boolean hasFired(long event) {
    return context.call(() -> driver.hasFired(event));
  }

  private Fence open(BooleanSupplier hasPassed, Runnable release) {
    CallerFence fence =
        new CallerFence(
            hasPassed,
            closed -> {
              open.remove(closed);
              release.run();
            },
            clock);
    open.add(fence);
    return fence;
  }
}
