package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.tensor.Layout;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.ByteOrder;
import java.nio.IntBuffer;

/// Copies between scattered spans on one stream, whose context must be current. Not thread-safe.
final class RunCopier {
  private static final long RUNS_WORDS = 5;
  private static final int MAX_RUNS = 1 << 16;

  /// The lists of both sides of one launch.
  static final long INDEX_BYTES = 2L * MAX_RUNS * Integer.BYTES;

  private final Driver driver;
  private final long kernel;
  private final TicketStream stream;
  private final UploadRing uploads;
  private final long deviceIndex;
  private final Arena arena = Arena.ofAuto();
  private final MemorySegment scatter = arena.allocate(ValueLayout.JAVA_LONG, 2 * RUNS_WORDS + 1);
  private final MemorySegment parameters =
      arena.allocateFrom(ValueLayout.JAVA_LONG, scatter.address());

  RunCopier(Driver driver, Kernels kernels, TicketStream stream, UploadRing uploads) {
    this.driver = driver;
    this.kernel = kernels.runs();
    this.stream = stream;
    this.uploads = uploads;
    this.deviceIndex = driver.allocate(INDEX_BYTES);
    if (deviceIndex == 0) {
      throw new NativeFailureException("the GPU has no room for a copy queue");
    }
  }

  /// Queues the copy, in one launch for every 65,536 runs.
  void copy(Span to, Span from) {
    for (long done = 0; done < to.bytes(); ) {
      long left = to.bytes() - done;
      long bytes =
          Math.min(
              to.slice(done, left).bytesInRuns(MAX_RUNS),
              from.slice(done, left).bytesInRuns(MAX_RUNS));
      launch(to.slice(done, bytes), from.slice(done, bytes));
      done += bytes;
    }
  }

  /// Frees its device memory, which waits for the whole GPU.
  void free() {
    driver.free(deviceIndex);
  }

  private void launch(Span to, Span from) {
    long toListBytes = listBytes(to);
    long allListBytes = toListBytes + listBytes(from);
    if (allListBytes > 0) {
      MemorySegment lists = uploads.take(allListBytes, stream.issued() + 1, stream.finished());
      IntBuffer out = lists.asByteBuffer().order(ByteOrder.nativeOrder()).asIntBuffer();
      writeList(to, out);
      writeList(from, out);
      // A kernel could read pinned lists where they lie, but takes up to a tenth longer for it.
      driver.copy(deviceIndex, lists.address(), allListBytes, stream.handle());
    }
    describe(to, 0, deviceIndex);
    describe(from, RUNS_WORDS, deviceIndex + toListBytes);
    put(2 * RUNS_WORDS, to.bytes());
    driver.launch(
        kernel,
        Kernels.blocks(to.bytes()),
        1,
        Kernels.THREADS,
        stream.handle(),
        parameters.address());
  }

  private static long listBytes(Span span) {
    Layout layout = span.layout();
    return layout != null && layout.isListed() ? (long) span.runCount() * Integer.BYTES : 0;
  }

  private static void writeList(Span span, IntBuffer out) {
    Layout layout = span.layout();
    if (layout != null && layout.isListed()) {
      layout.copyIndex(span.firstRun(), span.runCount(), out);
    }
  }

  /// Fills in a `Runs`.
  private void describe(Span span, long word, long indexAddress) {
    Layout layout = span.layout();
    boolean listed = layout != null && layout.isListed();
    long unit = layout == null ? 0 : layout.unitBytes();
    long run = layout == null ? span.bytes() : layout.runBytes();
    put(word, span.address() + (layout == null || listed ? 0 : span.firstRun() * unit));
    put(word + 1, run);
    put(word + 2, unit);
    put(word + 3, span.skip() % run);
    put(word + 4, listed ? indexAddress : 0);
  }

  private void put(long index, long value) {
    scatter.setAtIndex(ValueLayout.JAVA_LONG, index, value);
  }
}
