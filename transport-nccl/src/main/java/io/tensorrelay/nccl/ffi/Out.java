package io.tensorrelay.nccl.ffi;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;

/// A native function's out-parameter: eight zeroed bytes that live until closed.
final class Out implements AutoCloseable {
  private final Arena arena = Arena.ofConfined();
  private final MemorySegment cell = arena.allocate(ValueLayout.JAVA_LONG);

  long address() {
    return cell.address();
  }

  long asLong() {
    return cell.get(ValueLayout.JAVA_LONG, 0);
  }

  int asInt() {
    return cell.get(ValueLayout.JAVA_INT, 0);
  }

  @Override
  public void close() {
    arena.close();
  }
}
