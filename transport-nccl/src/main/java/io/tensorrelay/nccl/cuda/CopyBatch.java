package io.tensorrelay.nccl.cuda;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;

/// Independent copies within a GPU that share one launch, on a stream whose context must be
/// current. Not thread-safe.
public final class CopyBatch {
  public static final int CAPACITY = Kernels.BATCH_COPIES;

  private static final long COPY_WORDS = 3;

  private final Driver driver;
  private final long kernel;
  private final long stream;
  private final Arena arena = Arena.ofAuto();
  private final MemorySegment copies = arena.allocate(ValueLayout.JAVA_LONG, CAPACITY * COPY_WORDS);
  private final MemorySegment parameters =
      arena.allocateFrom(ValueLayout.JAVA_LONG, copies.address());
  private int size;
  private long largest;

  CopyBatch(Driver driver, Kernels kernels, long stream) {
    this.driver = driver;
    this.kernel = kernels.batch();
    this.stream = stream;
  }

  public void add(long to, long from, long bytes) {
    copies.setAtIndex(ValueLayout.JAVA_LONG, COPY_WORDS * size, to);
    copies.setAtIndex(ValueLayout.JAVA_LONG, COPY_WORDS * size + 1, from);
    copies.setAtIndex(ValueLayout.JAVA_LONG, COPY_WORDS * size + 2, bytes);
    largest = Math.max(largest, bytes);
    size++;
  }

  boolean isFull() {
    return size == CAPACITY;
  }

  public void clear() {
    size = 0;
    largest = 0;
  }

  /// Starts the copies. The batch is empty afterwards, even if this throws.
  public void flush() {
    int count = size;
    long bytes = largest;
    clear();
    if (count == 1) {
      driver.copy(
          copies.getAtIndex(ValueLayout.JAVA_LONG, 0),
          copies.getAtIndex(ValueLayout.JAVA_LONG, 1),
          bytes,
          stream);
    } else if (count > 1) {
      driver.launch(
          kernel, count, Kernels.blocks(bytes), Kernels.THREADS, stream, parameters.address());
    }
  }
}
