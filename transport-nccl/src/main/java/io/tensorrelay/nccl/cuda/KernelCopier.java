package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.tensor.Layout;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.ByteOrder;

/// Launches the copy kernels on one stream, whose context must be current. Not thread-safe.
final class KernelCopier {
  private static final long COPY_WORDS = 3;
  private static final long RUNS_WORDS = 5;
  private static final int MAX_RUNS = 1 << 16;
  private static final long INDEX_BYTES = (long) MAX_RUNS * Integer.BYTES;

  private final Driver driver;
  private final Kernels kernels;
  private final long stream;
  private final long deviceIndex;
  private final Arena arena = Arena.ofAuto();
  private final MemorySegment hostIndex = arena.allocate(INDEX_BYTES, Integer.BYTES);
  private final MemorySegment batch =
      arena.allocate(ValueLayout.JAVA_LONG, Kernels.BATCH_COPIES * COPY_WORDS);
  private final MemorySegment scatter = arena.allocate(ValueLayout.JAVA_LONG, 2 * RUNS_WORDS + 1);
  private final MemorySegment parameters = arena.allocate(ValueLayout.JAVA_LONG);
  private int batched;
  private long largest;

  KernelCopier(Driver driver, Kernels kernels, long stream) {
    this.driver = driver;
    this.kernels = kernels;
    this.stream = stream;
    this.deviceIndex = driver.allocate(2 * INDEX_BYTES);
    if (deviceIndex == 0) {
      throw new NativeFailureException("the GPU has no room for a copy queue");
    }
  }

  /// Adds a copy to the batch, and returns whether that is full.
  boolean add(long to, long from, long bytes) {
    put(batch, COPY_WORDS * batched, to);
    put(batch, COPY_WORDS * batched + 1, from);
    put(batch, COPY_WORDS * batched + 2, bytes);
    largest = Math.max(largest, bytes);
    return ++batched == Kernels.BATCH_COPIES;
  }

  /// Starts the batch, in one launch.
  void flush() {
    int count = batched;
    long bytes = largest;
    batched = 0;
    largest = 0;
    if (count == 1) {
      driver.copy(
          batch.getAtIndex(ValueLayout.JAVA_LONG, 0),
          batch.getAtIndex(ValueLayout.JAVA_LONG, 1),
          bytes,
          stream);
    } else if (count > 1) {
      launch(kernels.batch(), count, blocks(bytes), batch);
    }
  }

  /// Copies between spans that may be scattered, in one launch for every 65,536 runs.
  void copyRuns(Span to, Span from) {
    for (long done = 0; done < to.bytes(); ) {
      long left = to.bytes() - done;
      long bytes =
          Math.min(
              to.slice(done, left).bytesInRuns(MAX_RUNS),
              from.slice(done, left).bytesInRuns(MAX_RUNS));
      describe(to.slice(done, bytes), 0, deviceIndex);
      describe(from.slice(done, bytes), RUNS_WORDS, deviceIndex + INDEX_BYTES);
      put(scatter, 2 * RUNS_WORDS, bytes);
      launch(kernels.runs(), blocks(bytes), 1, scatter);
      done += bytes;
    }
  }

  /// Frees its device memory, which waits for the whole GPU.
  void free() {
    driver.free(deviceIndex);
  }

  /// Fills in a `Runs`.
  private void describe(Span span, long word, long indexAddress) {
    Layout layout = span.layout();
    boolean listed = layout != null && layout.isListed();
    long unit = layout == null ? 0 : layout.unitBytes();
    long run = layout == null ? span.bytes() : layout.runBytes();
    put(scatter, word, span.address() + (layout == null || listed ? 0 : span.firstRun() * unit));
    put(scatter, word + 1, run);
    put(scatter, word + 2, unit);
    put(scatter, word + 3, span.skip() % run);
    put(scatter, word + 4, listed ? indexAddress : 0);
    if (layout != null && listed) {
      layout.copyIndex(
          span.firstRun(),
          span.runCount(),
          hostIndex.asByteBuffer().order(ByteOrder.nativeOrder()).asIntBuffer());
      // The driver has read pageable memory by the time it returns, and the stream orders the rest.
      driver.copy(
          indexAddress, hostIndex.address(), (long) span.runCount() * Integer.BYTES, stream);
    }
  }

  private void launch(long function, int gridX, int gridY, MemorySegment argument) {
    put(parameters, 0, argument.address());
    driver.launch(function, gridX, gridY, Kernels.THREADS, stream, parameters.address());
  }

  private static int blocks(long bytes) {
    return Math.toIntExact(Math.ceilDiv(bytes, Kernels.BLOCK_BYTES));
  }

  private static void put(MemorySegment words, long index, long value) {
    words.setAtIndex(ValueLayout.JAVA_LONG, index, value);
  }
}
