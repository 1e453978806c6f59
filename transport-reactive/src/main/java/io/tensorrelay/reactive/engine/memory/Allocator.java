package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// Where a pool gets its slabs.
@FunctionalInterface
public interface Allocator {
  /// Allocates, or returns null if there is no room. May block.
  @Nullable Allocation allocate(long bytes);

  /// Whether other processes share this memory, and little of it is left.
  default boolean isScarce() {
    return false;
  }

  /// Host memory that only this process can reach.
  @SuppressWarnings("MustBeClosedChecker") // The allocation closes the arena.
  static Allocator privateHost(@Nullable Accelerator gpu) {
    return bytes -> {
      Arena arena = Arena.ofShared();
      try {
        return new Allocation(new Region(arena.allocate(bytes, 4096), gpu), "", arena::close);
      } catch (OutOfMemoryError e) {
        arena.close();
        return null;
      }
    };
  }

  static Allocator device(Accelerator gpu) {
    return bytes -> {
      long address = gpu.allocate(bytes);
      return address == 0
          ? null
          : new Allocation(
              new Region(gpu.device(), address, bytes, gpu), "", () -> gpu.free(address));
    };
  }

  /// The same, zeroed. A driver may hand out again what this process has freed, as it was.
  static Allocator zeroedDevice(Accelerator gpu) {
    return bytes -> {
      Allocation allocation = device(gpu).allocate(bytes);
      if (allocation != null) {
        try {
          MemorySegment zeros = Arena.ofAuto().allocate(Math.min(bytes, 2 << 20));
          for (long at = 0; at < bytes; at += zeros.byteSize()) {
            gpu.write(
                allocation.region().address() + at,
                zeros.asSlice(0, Math.min(zeros.byteSize(), bytes - at)));
          }
        } catch (RuntimeException e) {
          allocation.free().run();
          throw e;
        }
      }
      return allocation;
    };
  }
}
