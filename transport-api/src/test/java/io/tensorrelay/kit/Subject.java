package io.tensorrelay.kit;

import io.tensorrelay.Transport;
import io.tensorrelay.tensor.Device;
import java.io.Serializable;
import java.util.Map;

/// What the kit tests.
///
/// @param transport the builder's setting
/// @param expected the transport that completions must name between processes
/// @param onGpu whether the tensors are on the first GPU
/// @param options the builder's
public record Subject(String transport, String expected, boolean onGpu, Map<String, String> options)
    implements Serializable {
  public static Subject onHost(String transport) {
    return new Subject(transport, transport, false, Map.of());
  }

  public static Subject onGpu(String transport) {
    return new Subject(transport, transport, true, Map.of());
  }

  /// The same, but the relay must choose this transport by itself.
  public Subject chosenAutomatically() {
    return new Subject(Transport.AUTO, expected, onGpu, options);
  }

  public Subject withOption(String key, String value) {
    return new Subject(transport, expected, onGpu, Map.of(key, value));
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
