package io.tensorrelay.spi;

import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// A transport that brings a network of its own, as `ucx` does. It is found through
/// `ServiceLoader`, needs no GPU, and is used only with a peer that has it too. Thread-safe.
public interface NetworkProvider {
  /// What a link may travel over.
  enum Scope {
    /// The transport was named, and the two sides have met on loopback. Listen on nothing else.
    LOOPBACK,
    /// The transport was named.
    ANY,
    /// `auto` is trying it, and will take only a path that [NetworkChannel.Path#isRdma()].
    RDMA
  }

  /// How settings and peers name it. This must not load a native library.
  String name();

  /// Loads its library, or throws and says what was tried. May block.
  void load(Map<String, String> options);

  /// What it finds on this host. It does not throw over what is missing. May block.
  List<Finding> diagnose(Map<String, String> options);

  /// The network for these arguments, which is shared within the process and never closed. It
  /// throws and says why if there is none. May block.
  Network open(Scope scope, @Nullable Accelerator gpu, Map<String, String> options);
}
