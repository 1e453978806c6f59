package io.tensorrelay.nccl.ffi;

import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.util.Optional;

/// The C library's heap.
public final class Malloc {
  private static final Optional<MemorySegment> TRIM =
      Linker.nativeLinker().defaultLookup().find("malloc_trim");

  private Malloc() {}

  /// Gives free pages back to the system, if the library can.
  public static void trim() {
    TRIM.ifPresent(function -> Calls.invoke(function, 0L));
  }
}
