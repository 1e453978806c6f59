package io.tensorrelay.reactive.safetensors;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/// Lets file I/O reach a tensor: in place on the host, and through a bounded buffer on a GPU.
final class Staging {
  private Staging() {}

  interface Io {
    /// Reads or writes the tensor's bytes from `offset` on.
    void run(long offset, MemorySegment bytes);
  }

  static void fill(Tensor tensor, Io read) {
    visit(tensor, read, true);
  }

  static void drain(Tensor tensor, Io write) {
    visit(tensor, write, false);
  }

  private static void visit(Tensor tensor, Io io, boolean filling) {
    try (Tensor held = tensor.retain()) {
      if (!held.device().isGpu()) {
        if (filling) {
          held.write(bytes -> io.run(0, bytes));
        } else {
          held.read(bytes -> {
            io.run(0, bytes);
            return true;
          });
        }
        return;
      }
      try (Arena arena = Arena.ofConfined()) {
        MemorySegment buffer = arena.allocate(Math.min(held.byteSize(), StableFile.MAX_IO_BYTES));
        for (long at = 0; at < held.byteSize(); at += buffer.byteSize()) {
          MemorySegment bytes =
              buffer.asSlice(0, Math.min(buffer.byteSize(), held.byteSize() - at));
          try (Tensor part = held.view(DType.UINT8, Shape.of(bytes.byteSize()), at)) {
            if (filling) {
              io.run(at, bytes);
              part.copyFrom(bytes);
            } else {
              part.copyTo(bytes);
              io.run(at, bytes);
            }
          }
        }
      }
    }
  }
}
