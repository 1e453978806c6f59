package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.Deque;

/// Words of pinned memory for streams to write their tickets into. Thread-safe.
///
/// They are reused and never freed: freeing pinned memory waits for the whole GPU, and a slot must
/// stay readable after its stream is gone. A slot keeps its value, so it only ever rises.
final class TicketSlots {
  /// Two cache lines, which some processors fetch as one.
  private static final int SLOT_BYTES = 128;

  private static final int PAGE_BYTES = 4096;

  private final Driver driver;
  private final Deque<MemorySegment> free = new ArrayDeque<>();

  TicketSlots(Driver driver) {
    this.driver = driver;
  }

  /// Needs a current context.
  synchronized MemorySegment take() {
    if (free.isEmpty()) {
      MemorySegment page = driver.allocatePinned(PAGE_BYTES).fill((byte) 0);
      for (long offset = 0; offset < PAGE_BYTES; offset += SLOT_BYTES) {
        free.add(page.asSlice(offset, Long.BYTES));
      }
    }
    return free.remove();
  }

  /// Takes back a slot that no stream will write again.
  synchronized void give(MemorySegment slot) {
    free.add(slot);
  }
}
