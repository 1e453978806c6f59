package io.tensorrelay.nccl.ffi;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.NativeFailureException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.util.Map;

/// NCCL's point-to-point API on blocking communicators, with statuses turned into exceptions.
///
/// A group lives in native thread-local storage, so one platform thread must make all its calls.
public final class Nccl {
  /// The size of a unique id.
  private static final int ID_BYTES = Calls.UNIQUE_ID_BYTES;

  /// The first release whose configuration has `maxCTAs`.
  private static final int OLDEST_VERSION = 21701;

  private static final int FLOAT8_VERSION = 22403;
  private static final int UINT8 = 1;

  // ncclConfig_t as of 2.28.3. Other releases read as much of it as they know.
  private static final int CONFIG_BYTES = 80;
  private static final int CONFIG_VERSION = 22803;
  private static final int CONFIG_MAGIC = 0xcafebeef;

  static final LibrarySearch SEARCH =
      new LibrarySearch(
          "NCCL",
          "libnccl.so.2",
          RelayBuilder.NCCL_LIBRARY,
          "TENSOR_RELAY_NCCL_LIBRARY",
          () -> UsualFolders.ofPackage("nccl", System.getenv()));

  private static final LibrarySlot<Nccl> SLOT =
      new LibrarySlot<>(SEARCH, "ncclGetVersion", Nccl::new);

  /// The settings of a communicator. Each may be [#UNSET], which leaves it to NCCL.
  public record Config(int minCtas, int maxCtas, int trafficClass) {
    public static final int UNSET = Integer.MIN_VALUE;
  }

  private final MemorySegment ncclGetVersion;
  private final MemorySegment ncclGetErrorString;
  private final MemorySegment ncclGetLastError;
  private final MemorySegment ncclGetUniqueId;
  private final MemorySegment ncclCommInitRankConfig;
  private final MemorySegment ncclCommGetAsyncError;
  private final MemorySegment ncclCommDestroy;
  private final MemorySegment ncclCommAbort;
  private final MemorySegment ncclGroupStart;
  private final MemorySegment ncclGroupEnd;
  private final MemorySegment ncclSend;
  private final MemorySegment ncclRecv;
  private final NcclCollectives collectives;
  private final NcclWindows windows;
  private final int version;

  Nccl(Library library) {
    ncclGetVersion = library.function("ncclGetVersion");
    ncclGetErrorString = library.function("ncclGetErrorString");
    ncclGetLastError = library.function("ncclGetLastError");
    ncclGetUniqueId = library.function("ncclGetUniqueId");
    ncclCommInitRankConfig = library.function("ncclCommInitRankConfig");
    ncclCommGetAsyncError = library.function("ncclCommGetAsyncError");
    ncclCommDestroy = library.function("ncclCommDestroy");
    ncclCommAbort = library.function("ncclCommAbort");
    ncclGroupStart = library.function("ncclGroupStart");
    ncclGroupEnd = library.function("ncclGroupEnd");
    ncclSend = library.function("ncclSend");
    ncclRecv = library.function("ncclRecv");
    collectives = new NcclCollectives(this, library);
    try (Out number = new Out()) {
      check(Calls.invoke(ncclGetVersion, number.address()), "ncclGetVersion");
      version = number.asInt();
    }
    windows = new NcclWindows(this, library, version);
    if (version < OLDEST_VERSION) {
      throw new NativeFailureException(
          library.location() + " is NCCL " + version() + ", but 2.17.1 or newer is needed");
    }
    if ("0".equals(System.getenv("NCCL_COMM_BLOCKING"))) {
      throw new NativeFailureException(
          "NCCL_COMM_BLOCKING=0 would let a transfer seem finished before it has started: unset it");
    }
  }

  /// The process's NCCL, loaded on first use.
  public static Nccl load(Map<String, String> options) {
    return SLOT.get(options, System.getenv());
  }

  /// The release, such as `2.28.9`.
  public String version() {
    return describe(version);
  }

  /// Whether this release has the 8-bit float types.
  public boolean hasFloat8() {
    return version >= FLOAT8_VERSION;
  }

  static String describe(int version) {
    return version / 10_000 + "." + version / 100 % 100 + "." + version % 100;
  }

  public NcclCollectives collectives() {
    return collectives;
  }

  public NcclWindows windows() {
    return windows;
  }

  public byte[] uniqueId() {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment id = arena.allocate(ID_BYTES, Long.BYTES);
      check(Calls.invoke(ncclGetUniqueId, id.address()), "ncclGetUniqueId");
      return id.toArray(ValueLayout.JAVA_BYTE);
    }
  }

  /// Makes a communicator on the current context's GPU. Blocks until every rank has called it.
  public long init(byte[] id, int rank, int size, Config settings) {
    if (id.length != ID_BYTES) {
      throw new NativeFailureException("an NCCL id has " + ID_BYTES + " bytes, not " + id.length);
    }
    try (Arena arena = Arena.ofConfined();
        Out communicator = new Out()) {
      MemorySegment value = arena.allocateFrom(ValueLayout.JAVA_BYTE, id);
      long config = config(arena, settings).address();
      check(
          Calls.invoke(ncclCommInitRankConfig, communicator.address(), size, value, rank, config),
          "ncclCommInitRankConfig");
      return communicator.asLong();
    }
  }

  private static MemorySegment config(Arena arena, Config settings) {
    MemorySegment config = arena.allocate(CONFIG_BYTES, Long.BYTES);
    for (long offset = 16; offset < CONFIG_BYTES; offset += Integer.BYTES) {
      config.set(ValueLayout.JAVA_INT, offset, Config.UNSET);
    }
    config.set(ValueLayout.JAVA_LONG, 0, CONFIG_BYTES);
    config.set(ValueLayout.JAVA_INT, 8, CONFIG_MAGIC);
    config.set(ValueLayout.JAVA_INT, 12, CONFIG_VERSION);
    config.set(ValueLayout.JAVA_INT, 16, 1); // blocking
    config.set(ValueLayout.JAVA_INT, 24, settings.minCtas());
    config.set(ValueLayout.JAVA_INT, 28, settings.maxCtas());
    config.set(ValueLayout.JAVA_INT, 44, settings.trafficClass());
    config.set(ValueLayout.JAVA_LONG, 32, 0); // netName
    config.set(ValueLayout.JAVA_LONG, 48, 0); // commName
    return config;
  }

  public void groupStart() {
    check(Calls.invoke(ncclGroupStart), "ncclGroupStart");
  }

  public void groupEnd() {
    check(Calls.invoke(ncclGroupEnd), "ncclGroupEnd");
  }

  public void send(long address, long bytes, int peer, long communicator, long stream) {
    check(Calls.invoke(ncclSend, address, bytes, UINT8, peer, communicator, stream), "ncclSend");
  }

  public void receive(long address, long bytes, int peer, long communicator, long stream) {
    check(Calls.invoke(ncclRecv, address, bytes, UINT8, peer, communicator, stream), "ncclRecv");
  }

  /// Throws if the communicator has failed in the background.
  public void checkCommunicator(long communicator) {
    try (Out state = new Out()) {
      check(
          Calls.invoke(ncclCommGetAsyncError, communicator, state.address()),
          "ncclCommGetAsyncError");
      check(state.asInt(), "an NCCL transfer");
    }
  }

  public void destroy(long communicator) {
    check(Calls.invoke(ncclCommDestroy, communicator), "ncclCommDestroy");
  }

  public void abort(long communicator) {
    check(Calls.invoke(ncclCommAbort, communicator), "ncclCommAbort");
  }

  void check(int status, String call) {
    if (status != 0) {
      throw failure(status, call);
    }
  }

  private NativeFailureException failure(int status, String call) {
    // NCCL keeps one last error for the whole process, so it may be another communicator's.
    String last = Calls.text(ncclGetLastError, 0).strip();
    return new NativeFailureException(
        call
            + " failed with NCCL error "
            + status
            + ": "
            + Calls.text(ncclGetErrorString, status)
            + (last.isEmpty() ? "" : ". NCCL's last error was: " + last));
  }
}
