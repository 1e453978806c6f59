package io.tensorrelay.ucx;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Finding;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkProvider;
import java.io.File;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The `ucx` transport.
public final class UcxProvider implements NetworkProvider {
  private record Key(Scope scope, @Nullable Accelerator gpu) {}

  /// Static because each `ServiceLoader` makes its own provider, and a context opens every device.
  private static final Map<Key, Network> OPENED = new ConcurrentHashMap<>();

  /// Loads nothing.
  public UcxProvider() {}

  @Override
  public String name() {
    return "ucx";
  }

  @Override
  public void load(Map<String, String> options) {
    var _ = UcxLibrary.load(options);
  }

  @Override
  public List<Finding> diagnose(Map<String, String> options) {
    List<String> devices = rdmaDevices();
    Finding rdma =
        devices.isEmpty()
            ? new Finding("RDMA", "no device", "Without one, auto does not choose ucx.")
            : Finding.fine("RDMA", String.join(", ", devices));
    try {
      return List.of(Finding.fine("UCX", UcxLibrary.load(options).describe()), rdma);
    } catch (NativeFailureException e) {
      return List.of(
          new Finding(
              "UCX", String.valueOf(e.getMessage()), "Only ucx needs it. conda-forge has a build."),
          rdma);
    }
  }

  @Override
  public Network open(Scope scope, @Nullable Accelerator gpu, Map<String, String> options) {
    // So `auto` loads nothing on most hosts.
    if (scope == Scope.RDMA && rdmaDevices().isEmpty()) {
      throw new NativeFailureException("there is no RDMA device");
    }
    Ucp ucp = UcxLibrary.load(options);
    return OPENED.computeIfAbsent(new Key(scope, gpu), _ -> new UcxNetwork(ucp, scope, gpu));
  }

  private static List<String> rdmaDevices() {
    String[] names = new File("/sys/class/infiniband").list();
    return names == null ? List.of() : Stream.of(names).sorted().toList();
  }
}
