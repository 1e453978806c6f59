package io.tensorrelay.nccl.cuda;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Signaller;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.VarHandle;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/// Signals through the driver's batched stream memory operations, which need no kernel. Only
/// forcing takes one.
///
/// A free would wait for a stream that waits for a peer, and meanwhile hold up every launch, the
/// forcing one too. So waits pass the [Gate].
final class StreamSignaller implements Signaller, Gate.Launcher {
  // CUstreamBatchMemOpParams. A call takes fewer than 256.
  private static final int MAX_OPERATIONS = 255;
  private static final long OPERATION_BYTES = 48;
  private static final int WAIT_32 = 1;
  private static final int WRITE_32 = 2;
  private static final int WRITE_64 = 5;
  private static final VarHandle TICKET = JAVA_LONG.varHandle();

  private final Driver driver;
  private final PrimaryContext context;
  private final TicketSlots slots;
  private final Gate gate;
  private final Set<OnStream> queues = ConcurrentHashMap.newKeySet();
  private final long own;

  /// Of another priority, so that it shares no hardware queue with an ordinary stream that waits.
  private final long rescue;

  private final MemorySegment operations =
      Arena.ofAuto().allocate(MAX_OPERATIONS * OPERATION_BYTES, Long.BYTES);
  private final MemorySegment scratch = Arena.ofAuto().allocate(JAVA_LONG);
  private final long raise;

  /// The kernel's two arguments, and then their addresses.
  private final MemorySegment arguments = Arena.ofAuto().allocate(JAVA_LONG, 4);

  private int count;

  /// Needs a current context.
  StreamSignaller(
      Driver driver, PrimaryContext context, TicketSlots slots, Kernels kernels, Gate gate) {
    this.gate = gate;
    this.raise = kernels.raise();
    arguments.setAtIndex(JAVA_LONG, 2, arguments.address());
    arguments.setAtIndex(JAVA_LONG, 3, arguments.address() + Long.BYTES);
    this.driver = driver;
    this.context = context;
    this.slots = slots;
    this.own = driver.createStream();
    this.rescue = driver.createUrgentStream();
  }

  @Override
  public long stream() {
    return own;
  }

  @Override
  public Signaller.Queue on(long stream) {
    OnStream queue = new OnStream(stream, context.call(slots::take));
    queues.add(queue);
    return queue;
  }

  @Override
  public boolean isIdle() {
    return queues.stream().allMatch(queue -> queue.finished() >= queue.lastWait);
  }

  @Override
  public void force(Word word) {
    arguments.set(JAVA_LONG, 0, word.at().address());
    arguments.set(JAVA_INT, Long.BYTES, word.value());
    context.run(() -> driver.launch(raise, 1, 1, 1, rescue, arguments.address() + 2 * Long.BYTES));
  }

  @Override
  public void close() {
    gate.remove(this);
    context.run(() -> {
      driver.synchronize(rescue);
      driver.destroyStream(rescue);
      driver.destroyStream(own);
    });
  }

  /// Flags stay 0: a write is fenced behind earlier work, and a wait is for greater or equal.
  private void add(long stream, int kind, long address, long value) {
    if (count == MAX_OPERATIONS) {
      flush(stream);
    }
    long at = count++ * OPERATION_BYTES;
    operations.set(JAVA_INT, at, kind);
    operations.set(JAVA_LONG, at + 8, address);
    operations.set(JAVA_LONG, at + 16, kind == WRITE_64 ? value : value & 0xFFFF_FFFFL);
  }

  private void flush(long stream) {
    int filled = count;
    count = 0;
    driver.batchMemoryOperations(stream, filled, operations.address());
  }

  private final class OnStream implements Signaller.Queue {
    private final long stream;
    private final MemorySegment slot;
    private final long base;
    private long issued;
    private volatile long lastWait;

    OnStream(long stream, MemorySegment slot) {
      this.stream = stream;
      this.slot = slot;
      this.base = (long) TICKET.getAcquire(slot, 0L);
    }

    @Override
    public long post(Step step) {
      if (step.waits().isEmpty()) {
        return queue(step);
      }
      // Only a free keeps the gate for long, and the driver would hold this call behind it anyway.
      gate.enter();
      try {
        lastWait = queue(step);
        return lastWait;
      } finally {
        gate.leave();
      }
    }

    private long queue(Step step) {
      int entered = context.enter(scratch);
      try {
        if (stream != own) {
          CallerStreams.checkNotCapturing(driver, stream);
        }
        Call copy = step.copy();
        if (copy != null) {
          driver.copy(copy.to().address(), copy.from().address(), copy.from().bytes(), stream);
        }
        addAll(WRITE_32, step.writes());
        addAll(WAIT_32, step.waits());
        add(stream, WRITE_64, slot.address(), base + issued + 1);
        flush(stream);
        return ++issued;
      } finally {
        context.leave(entered, scratch);
      }
    }

    private void addAll(int kind, List<Word> words) {
      for (int i = 0; i < words.size(); i++) {
        add(stream, kind, words.get(i).at().address(), words.get(i).value());
      }
    }

    @Override
    public long finished() {
      return (long) TICKET.getAcquire(slot, 0L) - base;
    }

    /// The caller's stream may be gone by now, or in a capture, and a failed device fails every
    /// stream.
    @Override
    public void checkHealth() {
      var _ = context.call(() -> driver.isStreamIdle(rescue));
    }

    @Override
    public void close() {
      queues.remove(this);
      slots.give(slot);
    }
  }
}
