package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.VarHandle;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Words of pinned memory for streams to write their tickets into. Thread-safe.
///
/// They are reused and never freed: freeing pinned memory waits for the whole GPU, and a slot must
/// stay readable after its stream is gone. A slot keeps its value, so it only ever rises.
final class TicketSlots {
  /// Two cache lines, which some processors fetch as one.
  static final int APART_BYTES = 128;

  private static final int PAGE_BYTES = 64 << 10;
  private static final VarHandle WORD = ValueLayout.JAVA_LONG.varHandle();

  private record Owed(MemorySegment slot, long ticket) {}

  private final Driver driver;
  private final int slotBytes;
  private final Deque<MemorySegment> free = new ArrayDeque<>();
  private final List<Owed> owed = new ArrayList<>();

  TicketSlots(Driver driver, int slotBytes) {
    this.driver = driver;
    this.slotBytes = slotBytes;
  }

  static long read(MemorySegment slot) {
    return (long) WORD.getAcquire(slot, 0L);
  }

  /// Needs a current context.
  MemorySegment take() {
    MemorySegment slot;
    while ((slot = poll()) == null) {
      grow();
    }
    return slot;
  }

  private synchronized @Nullable MemorySegment poll() {
    if (free.isEmpty()) {
      owed.removeIf(each -> read(each.slot) == each.ticket && free.add(each.slot));
    }
    return free.poll();
  }

  /// Needs a current context. It may wait for a running free, and so holds no lock meanwhile.
  void grow() {
    MemorySegment page = driver.allocatePinned(PAGE_BYTES).fill((byte) 0);
    for (long offset = 0; offset < PAGE_BYTES; offset += slotBytes) {
      give(page.asSlice(offset, Long.BYTES));
    }
  }

  /// Takes back a slot that no stream will write again.
  synchronized void give(MemorySegment slot) {
    free.add(slot);
  }

  /// Takes back a slot for when a stream has written its last ticket.
  synchronized void giveOnceWritten(MemorySegment slot, long ticket) {
    owed.add(new Owed(slot, ticket));
  }
}
