package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.error.NativeFailureException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/// NCCL's symmetric memory. Each function is looked up when it is used, since releases differ.
public final class NcclWindows {
  /// More than an `ncclDevComm` of any release takes.
  public static final long DEVICE_COMMUNICATOR_BYTES = 4096;

  private static final int MAGIC = 0xcafebeef;
  private static final int NEWEST_KNOWN = 23007;
  private static final int CONNECT_FULLY = 1;
  private static final int CONNECT_RAILS = 2;

  private final Nccl nccl;
  private final Library library;
  private final int version;

  NcclWindows(Nccl nccl, Library library, int version) {
    this.nccl = nccl;
    this.library = library;
    this.version = version;
  }

  /// Throws unless this release has windows, and device communicators if those are wanted.
  public void require(boolean deviceCommunicator) {
    var _ = library.function(deviceCommunicator ? "ncclDevCommCreate" : "ncclCommWindowRegister");
    if (deviceCommunicator && version > NEWEST_KNOWN) {
      // NCCL would fill in an older layout than the one that the caller's kernels were built for.
      throw new NativeFailureException(
          "deviceCommunicator knows NCCL's layouts up to "
              + Nccl.describe(NEWEST_KNOWN)
              + ", and this is "
              + Nccl.describe(version)
              + ": call ncclDevCommCreate on handles().communicator(), or load an older NCCL");
    }
  }

  public long allocate(long bytes) {
    try (Out address = new Out()) {
      call("ncclMemAlloc", address.address(), bytes);
      return address.asLong();
    }
  }

  public void free(long address) {
    call("ncclMemFree", address);
  }

  /// Collective. Without symmetric support the result is 0, or a handle that is no window.
  public long register(long communicator, long address, long bytes) {
    try (Out window = new Out()) {
      call("ncclCommWindowRegister", communicator, address, bytes, window.address(), 0);
      return window.asLong();
    }
  }

  public void deregister(long communicator, long window) {
    call("ncclCommWindowDeregister", communicator, window);
  }

  /// A rank's memory in this process, or 0 if it is out of reach or this release cannot tell.
  public long peerAddress(long window, int rank) {
    if (library.symbols().find("ncclGetPeerDevicePointer").isEmpty()) {
      return 0;
    }
    try (Out address = new Out()) {
      call("ncclGetPeerDevicePointer", window, 0L, rank, address.address());
      return address.asLong();
    }
  }

  /// How many consecutive ranks can load and store each other's memory, or 0 if NCCL cannot tell.
  public int loadStoreRanks(long communicator) {
    return library
        .symbols()
        .find("ncclTeamLsa")
        .map(team -> RareCall.toInts(team, 3, communicator)[0])
        .orElse(0);
  }

  /// Collective. Fills `result`.
  ///
  /// @param networked whether some ranks reach each other only over the network
  public void createDeviceCommunicator(
      long communicator,
      MemorySegment result,
      int queuePairs,
      int trafficClass,
      boolean networked,
      boolean alongRails) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment requirements = arena.allocate(256, Long.BYTES);
      // ncclDevCommRequirements has a head from 2.29 on, and each release appends fields.
      MemorySegment fields = requirements.asSlice(version >= 22900 ? 16 : 0);
      if (version >= 22900) {
        requirements.set(JAVA_LONG, 0, version >= 23000 ? 96 : version >= 22907 ? 88 : 72);
        requirements.set(JAVA_INT, 8, MAGIC);
        requirements.set(JAVA_INT, 12, version);
      }
      fields.set(JAVA_INT, 44, queuePairs);
      fields.set(JAVA_INT, 56, !networked ? 0 : alongRails ? CONNECT_RAILS : CONNECT_FULLY);
      fields.set(JAVA_INT, 68, trafficClass);
      // Strong and address-based signals, which NCCL's own initializer asks for.
      fields.asSlice(76, 2).fill((byte) 1);
      call("ncclDevCommCreate", communicator, requirements.address(), result.address());
    }
  }

  public void destroyDeviceCommunicator(long communicator, MemorySegment made) {
    call("ncclDevCommDestroy", communicator, made.address());
  }

  private void call(String function, Object... arguments) {
    nccl.check(RareCall.toInt(library.function(function), arguments), function);
  }
}
