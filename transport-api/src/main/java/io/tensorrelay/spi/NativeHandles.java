package io.tensorrelay.spi;

/// A provider's own handles, for the caller's kernels. They are valid until the memory is closed.
///
/// @param communicator the `ncclComm_t`, or 0
/// @param window the `ncclWindow_t`, or 0 where NCCL gives no symmetric window
/// @param deviceCommunicator the host address of the `ncclDevComm`, or 0 unless it was asked for
/// @param team NVSHMEM's team: the strided one if it was asked for, else its world. Otherwise -1
public record NativeHandles(long communicator, long window, long deviceCommunicator, int team) {
  public static final NativeHandles NONE = new NativeHandles(0, 0, 0, -1);
}
