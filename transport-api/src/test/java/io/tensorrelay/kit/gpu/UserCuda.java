package io.tensorrelay.kit.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/// CUDA as an application would call it beside the relay, with a binding of its own.
///
/// It uses the first GPU's primary context, on the platform thread that made it.
@SuppressWarnings("restricted")
public final class UserCuda implements AutoCloseable {
  private static final String LIBRARY =
      System.getenv().getOrDefault("TENSOR_RELAY_CUDA_LIBRARY", "libcuda.so.1");

  private final SymbolLookup driver = SymbolLookup.libraryLookup(LIBRARY, Arena.global());
  private final MemorySegment out = Arena.ofAuto().allocate(ValueLayout.JAVA_LONG);
  private final List<Long> events = new ArrayList<>();
  private final MemorySegment latch;
  private final long stream;
  private int holds;

  public UserCuda() {
    call("cuInit", 0);
    call("cuDevicePrimaryCtxRetain", out.address(), 0);
    call("cuCtxPushCurrent_v2", result());
    call("cuStreamCreate", out.address(), 1);
    stream = result();
    // Never freed, since that would wait for whatever else runs on the GPU.
    call("cuMemHostAlloc", out.address(), 4096L, 3);
    latch = MemorySegment.ofAddress(result()).reinterpret(Integer.BYTES).fill((byte) 0);
  }

  /// Why there is no GPU, or nothing if there is one.
  public static Optional<String> whyUnavailable() {
    try {
      int status = invoke(SymbolLookup.libraryLookup(LIBRARY, Arena.global()), "cuInit", 0);
      return status == 0 ? Optional.empty() : Optional.of("cuInit returned " + status);
    } catch (IllegalArgumentException e) {
      return Optional.of("cannot load " + LIBRARY);
    }
  }

  public int deviceCount() {
    call("cuDeviceGetCount", out.address());
    return out.get(ValueLayout.JAVA_INT, 0);
  }

  /// The application's stream.
  public long stream() {
    return stream;
  }

  /// Makes the stream's later work wait until [#resume()], like a kernel that takes its time.
  public void hold() {
    call("cuStreamWaitValue32_v2", stream, latch.address(), ++holds, 0);
  }

  public void resume() {
    ValueLayout.JAVA_INT.varHandle().setVolatile(latch, 0L, holds);
  }

  /// Queues a copy on the stream.
  public void copy(long destination, long source, long bytes) {
    call("cuMemcpyAsync", destination, source, bytes, stream);
  }

  /// An event behind the stream's work so far.
  public long recordEvent() {
    call("cuEventCreate", out.address(), 2);
    long event = result();
    events.add(event);
    call("cuEventRecord", event, stream);
    return event;
  }

  public void synchronize() {
    call("cuStreamSynchronize", stream);
  }

  /// Captures a copy into a graph in the global mode, as PyTorch does by default, with `during` run
  /// in between. It fails if anything has broken the capture.
  public void capture(long destination, long source, Runnable during) {
    call("cuStreamBeginCapture_v2", stream, 0);
    try {
      copy(destination, source, 1);
      during.run();
      copy(destination, source, 1);
    } finally {
      call("cuStreamEndCapture", stream, out.address());
    }
    call("cuGraphDestroy", result());
  }

  /// This thread's `CUstreamCaptureMode`.
  public int captureMode() {
    out.fill((byte) 0);
    call("cuThreadExchangeStreamCaptureMode", out.address());
    int mode = out.get(ValueLayout.JAVA_INT, 0);
    call("cuThreadExchangeStreamCaptureMode", out.address());
    return mode;
  }

  /// Makes another stream's later work wait for this one's work so far.
  public void precede(long other) {
    call("cuStreamWaitEvent", other, recordEvent(), 0);
  }

  public long allocate(long bytes) {
    call("cuMemAlloc_v2", out.address(), bytes);
    return result();
  }

  public void free(long address) {
    call("cuMemFree_v2", address);
  }

  public long currentContext() {
    call("cuCtxGetCurrent", out.address());
    return result();
  }

  /// Runs `action` with a context of the application's own current, not the primary one.
  public void inOtherContext(Runnable action) {
    call("cuCtxCreate_v2", out.address(), 0, 0);
    long context = result();
    try {
      action.run();
    } finally {
      call("cuCtxDestroy_v2", context);
    }
  }

  @Override
  public void close() {
    resume();
    synchronize();
    events.forEach(event -> call("cuEventDestroy_v2", event));
    call("cuStreamDestroy_v2", stream);
    call("cuCtxPopCurrent_v2", out.address());
  }

  private long result() {
    return out.get(ValueLayout.JAVA_LONG, 0);
  }

  private void call(String function, Object... arguments) {
    assertThat(invoke(driver, function, arguments)).as(function).isZero();
  }

  private static int invoke(SymbolLookup driver, String function, Object... arguments) {
    MemoryLayout[] parameters =
        Arrays.stream(arguments)
            .map(
                argument -> argument instanceof Long ? ValueLayout.JAVA_LONG : ValueLayout.JAVA_INT)
            .toArray(MemoryLayout[]::new);
    MethodHandle handle =
        Linker.nativeLinker()
            .downcallHandle(
                driver.findOrThrow(function),
                FunctionDescriptor.of(ValueLayout.JAVA_INT, parameters));
    try {
      return (int) handle.invokeWithArguments(arguments);
    } catch (Throwable e) {
      throw new IllegalStateException(function, e);
    }
  }
}
