package io.tensorrelay.spi;

import java.util.List;
import java.util.Map;

/// A family of GPUs and the transports between them. Found through `ServiceLoader`.
///
/// A back end holds no protocol logic: it starts copies and reports which have finished. Throughout
/// this package, a native error or a missing library is a `NativeFailureException` that says what
/// was tried.
public interface Backend {
  /// The names of its transports, best first. This must not load a native library.
  List<String> transports();

  /// The names of its libraries of collectives, best first. This must not load a native library.
  default List<String> collectives() {
    return List.of();
  }

  /// What it finds on this host: drivers, GPUs (as `cuda:N`) and libraries. It does not throw over
  /// what is missing. May block, and load libraries that would get in a relay's way.
  default List<Finding> diagnose(Map<String, String> options) {
    return List.of();
  }

  /// The number of GPUs, which is at least one: with none, it throws and says why. May block.
  int deviceCount(Map<String, String> options);

  /// The GPU with this index. It is shared within the process and never closed. May block.
  Accelerator open(int index, Map<String, String> options);
}
