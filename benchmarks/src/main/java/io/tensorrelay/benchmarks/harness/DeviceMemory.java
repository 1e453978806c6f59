package io.tensorrelay.benchmarks.harness;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.util.stream.Stream;

/// Asks the CUDA driver itself what a GPU holds, so that the figure does not rest on the relay's
/// own accounts.
@SuppressWarnings("restricted")
final class DeviceMemory {
  private DeviceMemory() {}

  /// The relay must have loaded the driver and opened this GPU.
  static long used(int index) {
    SymbolLookup cuda = SymbolLookup.libraryLookup("libcuda.so.1", Arena.global());
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment device = arena.allocate(JAVA_INT);
      MemorySegment context = arena.allocate(ADDRESS);
      MemorySegment free = arena.allocate(JAVA_LONG);
      MemorySegment total = arena.allocate(JAVA_LONG);
      call(cuda, "cuDeviceGet", device, index);
      call(cuda, "cuDevicePrimaryCtxRetain", context, device.get(JAVA_INT, 0));
      call(cuda, "cuCtxPushCurrent_v2", context.get(ADDRESS, 0));
      call(cuda, "cuMemGetInfo_v2", free, total);
      call(cuda, "cuCtxPopCurrent_v2", context);
      return total.get(JAVA_LONG, 0) - free.get(JAVA_LONG, 0);
    }
  }

  private static void call(SymbolLookup cuda, String name, Object... arguments) {
    MemoryLayout[] layouts =
        Stream.of(arguments)
            .map(argument -> argument instanceof Integer ? JAVA_INT : ADDRESS)
            .toArray(MemoryLayout[]::new);
    int result;
    try {
      result =
          (int)
              Linker.nativeLinker()
                  .downcallHandle(cuda.findOrThrow(name), FunctionDescriptor.of(JAVA_INT, layouts))
                  .invokeWithArguments(arguments);
    } catch (Throwable e) {
      throw new IllegalStateException("cannot call " + name, e);
    }
    if (result != 0) {
      throw new IllegalStateException(name + " failed with code " + result);
    }
  }
}
