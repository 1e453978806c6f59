package io.tensorrelay.nccl.ipc;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Driver;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.UUID;

/// What a peer needs to map an allocation.
///
/// CUDA cannot open a handle in the process that made it, so the handle also says who did, and
/// which of its allocations this is.
final class IpcHandle {
  /// Process ids repeat across hosts and containers.
  private static final UUID THIS_PROCESS = UUID.randomUUID();

  private static final int ADDRESS_AT = 2 * Long.BYTES;
  private static final int ID_AT = ADDRESS_AT + Long.BYTES;
  private static final int DRIVER_HANDLE_AT = ID_AT + Long.BYTES;
  private static final int BYTES = DRIVER_HANDLE_AT + Driver.IPC_HANDLE_BYTES;

  private final ByteBuffer bytes;

  IpcHandle(byte[] encoded) {
    if (encoded.length != BYTES) {
      throw new NativeFailureException(
          "a cuda-ipc handle has " + BYTES + " bytes, not " + encoded.length);
    }
    this.bytes = ByteBuffer.wrap(encoded);
  }

  static byte[] encode(long address, long allocationId, byte[] driverHandle) {
    return ByteBuffer.allocate(BYTES)
        .putLong(THIS_PROCESS.getMostSignificantBits())
        .putLong(THIS_PROCESS.getLeastSignificantBits())
        .putLong(address)
        .putLong(allocationId)
        .put(driverHandle)
        .array();
  }

  boolean isFromThisProcess() {
    return THIS_PROCESS.equals(new UUID(bytes.getLong(0), bytes.getLong(Long.BYTES)));
  }

  long address() {
    return bytes.getLong(ADDRESS_AT);
  }

  long allocationId() {
    return bytes.getLong(ID_AT);
  }

  byte[] driverHandle() {
    return Arrays.copyOfRange(bytes.array(), DRIVER_HANDLE_AT, BYTES);
  }
}
