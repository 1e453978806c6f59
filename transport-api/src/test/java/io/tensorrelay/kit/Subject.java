package io.tensorrelay.kit;

import io.tensorrelay.Transport;
import io.tensorrelay.tensor.Device;
import java.io.Serializable;

/// What the kit tests.
///
/// @param transport the builder's setting
/// @param expected the transport that completions must name between processes
/// @param onGpu whether the tensors are on the first GPU
public record Subject(String transport, String expected, boolean onGpu) implements Serializable {
  public static Subject onHost(String transport) {
    return new Subject(transport, transport, false);
  }

  public static Subject onGpu(String transport) {
    return new Subject(transport, transport, true);
  }

  /// The same, but the relay must choose this transport by itself.
  public Subject chosenAutomatically() {
    return new Subject(Transport.AUTO, expected, onGpu);
  }

  Device device() {
    return onGpu ? Device.cuda(0) : Device.cpu();
  }

  /// The transport that completions must name within one process.
  String expectedLocally() {
    return transport.equals(Transport.AUTO) ? "direct" : transport;
  }

  /// Whether a receiver can borrow its tensors. Otherwise it gets copies.
  boolean lends() {
    return expected.equals(onGpu ? "cuda-ipc" : "shm");
  }

  /// NCCL refuses two ranks that share both a process and a GPU.
  boolean joinsRanksOfOneProcess() {
    return !transport.equals("nccl");
  }
}
