package io.tensorrelay.reactive.join;

import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.tensor.Device;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The GPU that a relay's settings ask for, if any, and its back end.
///
/// @param whyNoGpu what to tell a peer that wanted a GPU transport
/// @param device the relay's device
record Hardware(
    @Nullable Accelerator gpu, List<String> transports, String whyNoGpu, Device device) {
  static final String SHM = "shm";
  static final String TCP = "tcp";

  /// Finds and opens it, which may block.
  static Hardware open(RelaySettings settings) {
    RelaySettings.Placement placement = settings.placement();
    Backend backend = backend(placement);
    Device device = placement.device();
    Device wanted = gpuNamedBy(placement);
    boolean byTransport = isDeviceTransport(placement.transport());
    if (device != null && wanted == null && !byTransport) {
      return none("its device is set to cpu");
    }
    try {
      if (backend == null) {
        throw Backends.noneFound();
      }
      int count = backend.deviceCount(placement.options());
      int index = wanted != null ? wanted.index() : settings.identity().localRank() % count;
      if (index >= count) {
        throw new IllegalArgumentException(
            "there is no " + wanted + ": this host has " + count + (count == 1 ? " GPU" : " GPUs"));
      }
      Accelerator gpu = backend.open(index, placement.options());
      if (byTransport) {
        // A missing library is reported now, without waiting for a peer.
        var _ = gpu.transport(placement.transport(), placement.options());
      }
      return new Hardware(gpu, backend.transports(), "", device != null ? device : gpu.device());
    } catch (NativeFailureException e) {
      if (wanted != null || byTransport) {
        throw e;
      }
      return none(String.valueOf(e.getMessage()));
    }
  }

  static boolean isDeviceTransport(String name) {
    return !Set.of(Transport.AUTO, SHM, TCP).contains(name);
  }

  private static Hardware none(String why) {
    return new Hardware(null, List.of(), why, Device.cpu());
  }

  private static @Nullable Device gpuNamedBy(RelaySettings.Placement placement) {
    List<Device> named =
        Stream.of(placement.device(), placement.landing())
            .map(device -> Objects.requireNonNullElse(device, Device.cpu()))
            .filter(Device::isGpu)
            .distinct()
            .toList();
    if (named.size() > 1) {
      throw new IllegalArgumentException(
          "a relay uses one GPU, but its device and its landing device are " + named);
    }
    return named.isEmpty() ? null : named.getFirst();
  }

  private static @Nullable Backend backend(RelaySettings.Placement placement) {
    List<Backend> backends = Backends.candidates(placement.backend());
    String name = placement.transport();
    if (!isDeviceTransport(name)) {
      return backends.isEmpty() ? null : backends.getFirst();
    }
    return backends.stream()
        .filter(backend -> backend.transports().contains(name))
        .findFirst()
        .orElseThrow(() -> {
          Stream<String> known =
              Stream.concat(
                  Stream.of(Transport.AUTO, SHM, TCP),
                  backends.stream().flatMap(backend -> backend.transports().stream()));
          return new IllegalArgumentException(
              "unknown transport '"
                  + name
                  + "': choose from "
                  + known.toList()
                  + (backends.isEmpty()
                      ? ", or add io.tensorrelay:transport-nccl for cuda-ipc and nccl"
                      : ""));
        });
  }
}
