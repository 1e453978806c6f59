package io.tensorrelay;

/// The transport that was chosen for a peer.
///
/// @param name `cuda-ipc`, `nccl`, `shm`, `tcp`, `ucx`, or `direct` between relays in one JVM
/// @param reason why it was chosen, and why better ones were not
public record Transport(String name, String reason) {
  /// The setting that lets the relay choose, per peer and per kind of memory.
  public static final String AUTO = "auto";

  @Override
  public String toString() {
    return name + " (" + reason + ")";
  }
}
