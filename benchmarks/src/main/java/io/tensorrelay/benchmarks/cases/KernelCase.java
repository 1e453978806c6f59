package io.tensorrelay.benchmarks.cases;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.TensorSink;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.LongStream;

/// A put behind a kernel that stamps its source, timed from the launch. It calls the CUDA driver as
/// an application would, on a stream of its own.
final class KernelCase {
  private static final int THREADS = 256;
  private static final int NON_BLOCKING = 1;
  private static final String STAMP =
      """
      .version 7.0
      .target sm_52
      .address_size 64
      .visible .entry stamp(.param .u64 memory, .param .u64 bytes, .param .u64 word) {
        .reg .pred %past;
        .reg .u32 %block, %size, %thread, %shift;
        .reg .u64 %at, %lane, %base, %end, %value;
        ld.param.u64 %base, [memory];
        ld.param.u64 %end, [bytes];
        ld.param.u64 %value, [word];
        mov.u32 %block, %ctaid.x;
        mov.u32 %size, %ntid.x;
        mov.u32 %thread, %tid.x;
        cvt.u64.u32 %lane, %thread;
        mad.wide.u32 %at, %block, %size, %lane;
        setp.ge.u64 %past, %at, %end;
        @%past ret;
        and.b32 %shift, %thread, 7;
        shl.b32 %shift, %shift, 3;
        shr.u64 %value, %value, %shift;
        add.u64 %base, %base, %at;
        st.global.u8 [%base], %value;
        ret;
      }
      """;

  private final Arena arena = Arena.ofAuto();
  private final MemorySegment out = arena.allocate(JAVA_LONG);
  private final MemorySegment values = arena.allocate(JAVA_LONG, 3);
  private final MemorySegment parameters = arena.allocate(JAVA_LONG, 3);
  private final MemorySegment text = arena.allocateFrom(STAMP);
  private final MemorySegment name = arena.allocateFrom("stamp");
  private final Map<String, MethodHandle> functions = new HashMap<>();
  private final long context;
  private final long module;
  private final long kernel;
  private final long stream;

  private KernelCase(Device device) {
    context = make("cuDevicePrimaryCtxRetain", device.index());
    call("cuCtxSetCurrent", context);
    module = make("cuModuleLoadData", text.address());
    kernel = make("cuModuleGetFunction", module, name.address());
    stream = make("cuStreamCreate", NON_BLOCKING);
    for (int i = 0; i < 3; i++) {
      parameters.setAtIndex(JAVA_LONG, i, values.address() + (long) i * Long.BYTES);
    }
  }

  static String run(Trial trial, TensorSink sink) {
    if (!trial.fromGpu()) {
      throw new IllegalStateException("--case kernel needs a GPU");
    }
    KernelCase cuda = new KernelCase(trial.relay().device());
    TransferOptions after = TransferOptions.after(DeviceOrder.stream(cuda.stream));
    try (Tensor source = trial.relay().allocate(DType.UINT8, Shape.of(trial.plan().bytes()))) {
      return LatencyCase.run(
          trial.plan(),
          transfer -> Payload.word(trial.key(0, transfer)),
          word -> {
            cuda.launch(source, word);
            return sink.put(source, after);
          });
    } finally {
      cuda.call("cuStreamDestroy_v2", cuda.stream);
      cuda.call("cuModuleUnload", cuda.module);
    }
  }

  private void launch(Tensor source, long word) {
    values.setAtIndex(JAVA_LONG, 0, source.address());
    values.setAtIndex(JAVA_LONG, 1, source.byteSize());
    values.setAtIndex(JAVA_LONG, 2, word);
    long blocks = Math.ceilDiv(source.byteSize(), THREADS);
    call("cuCtxSetCurrent", context);
    call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters.address(), 0);
  }

  /// Calls a function whose first parameter takes its result.
  private long make(String function, long... arguments) {
    call(
        function,
        LongStream.concat(LongStream.of(out.address()), LongStream.of(arguments)).toArray());
    return out.get(JAVA_LONG, 0);
  }

  private void call(String function, long... arguments) {
    MethodHandle handle =
        functions.computeIfAbsent(function, _ -> bind(function, arguments.length));
    int status;
    try {
      status = (int) handle.invokeExact(arguments);
    } catch (Throwable e) {
      throw new IllegalStateException(function + " could not be called", e);
    }
    if (status != 0) {
      throw new IllegalStateException(function + " failed with CUDA error " + status);
    }
  }

  /// On 64-bit Linux, every integer or pointer argument takes a whole register or stack slot.
  @SuppressWarnings("restricted")
  private static MethodHandle bind(String function, int arity) {
    MemoryLayout[] layouts = Collections.nCopies(arity, JAVA_LONG).toArray(MemoryLayout[]::new);
    // The relay has loaded the driver, so the loader knows it by this name wherever it was found.
    MemorySegment address =
        SymbolLookup.libraryLookup("libcuda.so.1", Arena.global()).findOrThrow(function);
    return Linker.nativeLinker()
        .downcallHandle(address, FunctionDescriptor.of(JAVA_INT, layouts))
        .asSpreader(long[].class, arity);
  }
}
