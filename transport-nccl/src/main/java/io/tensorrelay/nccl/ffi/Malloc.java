package io.tensorrelay.nccl.ffi;

import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.util.Optional;

/// The C library's heap.
///
/// NCCL allocates and frees tens of megabytes of the C heap for each communicator, and glibc would
/// keep the freed pages resident. So a relay calls `malloc_trim` after it makes or ends one, which
/// trims the whole process's heap.
public final class Malloc {
  private static final Optional<MemorySegment> TRIM =
      Linker.nativeLinker().defaultLookup().find("malloc_trim");

  private Malloc() {}

  /// Gives free pages back to the system, if the library can.
  public static void trim() {
    TRIM.ifPresent(function -> Calls.invoke(function, 0L));
  }
}
