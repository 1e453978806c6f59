package io.tensorrelay.ucx;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.LibrarySearch;
import io.tensorrelay.nccl.ffi.LibrarySlot;
import io.tensorrelay.nccl.ffi.RareCall;
import java.lang.foreign.Arena;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/// Finds and loads the process's one copy of UCX. Thread-safe.
final class UcxLibrary {
  /// What UCX reads as it loads, unless the user has set it.
  private static final Map<String, String> ENVIRONMENT =
      Map.of(
          // The JVM needs SIGSEGV and SIGHUP for itself.
          "UCX_ERROR_SIGNALS", "",
          "UCX_DEBUG_SIGNO", "0",
          // The cache would have UCX patch mmap and the CUDA driver under running threads.
          "UCX_MEMTYPE_CACHE", "n",
          "UCX_MEM_EVENTS", "n",
          // The loop's thread must not wait in connect().
          "UCX_TCP_CONN_NB", "y",
          // As much as a peer takes by default, in place of a system call for every 8 KiB.
          "UCX_TCP_TX_SEG_SIZE", "64K",
          // Or it tries allocating on the GPU, and freeing that waits for all the GPU's work.
          "UCX_RNDV_FRAG_MEM_TYPES", "host",
          // An older UCX lacks some of these.
          "UCX_WARN_UNUSED_ENV_VARS", "n",
          "UCX_LOG_FILE", "stderr");

  private static final LibrarySlot<Ucp> SLOT =
      new LibrarySlot<>(
          new LibrarySearch(
              "UCX",
              "libucp.so.0",
              RelayBuilder.UCX_LIBRARY,
              "TENSOR_RELAY_UCX_LIBRARY",
              UcxLibrary::usualFolders),
          "ucp_get_version",
          Ucp::new);

  private static boolean prepared;

  private UcxLibrary() {}

  static synchronized Ucp load(Map<String, String> options) {
    if (!prepared) {
      requireNativeAccess();
      ENVIRONMENT.forEach(UcxLibrary::setUnlessSet);
      prepared = true;
    }
    return SLOT.get(options, System.getenv());
  }

  @SuppressWarnings("restricted")
  private static void requireNativeAccess() {
    try {
      var _ = MemorySegment.NULL.reinterpret(0);
    } catch (IllegalCallerException e) {
      throw new NativeFailureException(
          "cannot load UCX: start Java with --enable-native-access=io.tensorrelay.nccl,io.tensorrelay.ucx,"
              + " or =ALL-UNNAMED on the class path",
          Arrival.NO,
          e);
    }
  }

  private static void setUnlessSet(String variable, String value) {
    try (Arena arena = Arena.ofConfined()) {
      RareCall.run(
          Linker.nativeLinker().defaultLookup().findOrThrow("setenv"),
          arena.allocateFrom(variable).address(),
          arena.allocateFrom(value).address(),
          0);
    }
  }

  private static List<Path> usualFolders() {
    return Stream.concat(
            Stream.of("CONDA_PREFIX", "HPCX_UCX_DIR")
                .flatMap(variable -> Stream.ofNullable(System.getenv(variable))),
            Stream.of("/opt/hpcx/ucx", "/usr/local/ucx", "/usr/local"))
        .map(prefix -> Path.of(prefix, "lib"))
        .toList();
  }
}
