package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.symmetric.SymmetricMemoryBuilder;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.Map;

/// NVSHMEM's host library. It ends the process on misuse, so its caller checks everything first,
/// and makes one call at a time, with a current context.
public final class Nvshmem {
  public static final int WORLD = 0;

  /// The status in which PEs share a GPU without MPS, and most collectives are forbidden.
  public static final int SHARED_GPU = 3;

  private static final int READY = 2;
  private static final int ID_BYTES = 128;
  private static final int ATTRIBUTE_BYTES = 144;
  private static final int VERSION_1 = 1 << 16;
  private static final int WITH_UNIQUE_ID = 8;

  static final LibrarySearch SEARCH =
      new LibrarySearch(
          "NVSHMEM",
          "libnvshmem_host.so.3",
          SymmetricMemoryBuilder.NVSHMEM_LIBRARY,
          "TENSOR_RELAY_NVSHMEM_LIBRARY",
          () -> UsualFolders.ofPackage("nvshmem", System.getenv()));

  private static final LibrarySlot<Nvshmem> SLOT =
      new LibrarySlot<>(SEARCH, "nvshmemx_init_status", Nvshmem::new);

  private final Library library;

  /// NVSHMEM keeps a pointer to the id.
  private final MemorySegment id = Arena.global().allocate(ID_BYTES, Long.BYTES);

  private Nvshmem(Library library) {
    this.library = library;
    var _ = library.function("nvshmemx_hostlib_init_attr");
    // It opens its plug-in by a bare name, which finds a copy that is loaded already.
    var _ =
        Library.open(
            Path.of(library.location()).resolveSibling("nvshmem_bootstrap_uid.so.3").toString());
  }

  /// The process's NVSHMEM, loaded on first use.
  public static Nvshmem load(Map<String, String> options) {
    return SLOT.get(options, System.getenv());
  }

  public byte[] uniqueId() {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment made = arena.allocate(ID_BYTES, Long.BYTES);
      made.set(JAVA_INT, 0, VERSION_1 + ID_BYTES);
      check("nvshmemx_get_uniqueid", made.address());
      return made.toArray(JAVA_BYTE);
    }
  }

  /// Collective. Returns the status.
  public int init(byte[] uniqueId, int rank, int size) {
    if (uniqueId.length != ID_BYTES) {
      throw new NativeFailureException(
          "an NVSHMEM id has " + ID_BYTES + " bytes, not " + uniqueId.length);
    }
    id.copyFrom(MemorySegment.ofArray(uniqueId));
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment attributes = arena.allocate(ATTRIBUTE_BYTES, Long.BYTES);
      attributes.set(JAVA_INT, 0, VERSION_1 + ATTRIBUTE_BYTES);
      attributes.set(JAVA_INT, 16, VERSION_1 + 128);
      attributes.set(JAVA_INT, 24, VERSION_1 + 24);
      check("nvshmemx_set_attr_uniqueid_args", rank, size, id.address(), attributes.address());
      check("nvshmemx_hostlib_init_attr", WITH_UNIQUE_ID, attributes.address());
    }
    // Init can return 0 although setting up the GPU failed.
    int status = RareCall.toInt(library.function("nvshmemx_init_status"));
    if (status < READY) {
      throw new NativeFailureException("NVSHMEM could not set up the GPU: its status is " + status);
    }
    return status;
  }

  /// Collective.
  public void finish() {
    RareCall.run(library.function("nvshmemx_hostlib_finalize"));
  }

  /// Collective. Returns 0 if there is no room.
  public long allocate(long alignment, long bytes) {
    return RareCall.toLong(library.function("nvshmem_align"), alignment, bytes);
  }

  /// Collective.
  public void free(long address) {
    RareCall.run(library.function("nvshmem_free"), address);
  }

  /// 0 if that PE, which must exist, is out of reach.
  public long peerAddress(long address, int pe) {
    return RareCall.toLong(library.function("nvshmem_ptr"), address, pe);
  }

  /// Collective. Returns the team, or -1 on a PE that is not in it.
  public int splitStrided(int start, int stride, int size) {
    try (Arena arena = Arena.ofConfined();
        Out team = new Out()) {
      MemorySegment config = arena.allocate(64, Long.BYTES);
      config.set(JAVA_INT, 0, 2 * VERSION_1 + 64);
      check(
          "nvshmem_team_split_strided",
          WORLD,
          start,
          stride,
          size,
          config.address(),
          0L,
          team.address());
      return team.asInt();
    }
  }

  public void destroyTeam(int team) {
    RareCall.run(library.function("nvshmem_team_destroy"), team);
  }

  public void barrier() {
    RareCall.run(library.function("nvshmem_barrier_all"));
  }

  public void barrierOn(long stream) {
    RareCall.run(library.function("nvshmemx_barrier_all_on_stream"), stream);
  }

  private void check(String function, Object... arguments) {
    int status = RareCall.toInt(library.function(function), arguments);
    if (status != 0) {
      throw new NativeFailureException(function + " failed with NVSHMEM error " + status);
    }
  }
}
