package io.tensorrelay.reactive.groups;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.channel.Backends;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.tensor.Device;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The back end that a group's settings ask for, with its GPU and library unless it is the host's.
public record GroupBackend(
    String backend, @Nullable Accelerator gpu, @Nullable CollectiveLibrary library) {
  private static final Logger LOG = Loggers.getLogger(GroupBackend.class);
  private static final GroupBackend HOST = new GroupBackend("host", null, null);

  /// Finds and opens it, which may block.
  ///
  /// @param needsGpu whether the host will not do
  public static GroupBackend open(GroupSettings.Placement placement, boolean needsGpu) {
    String name = placement.backendName();
    Device device = placement.device();
    if (HOST.backend.equals(name) || (name == null && device != null && !device.isGpu())) {
      if (needsGpu) {
        throw new IllegalArgumentException(
            "peers that do not run TensorRelay cannot join the host back end");
      }
      if (device != null && device.isGpu()) {
        throw new IllegalArgumentException("the host back end cannot use " + device);
      }
      return HOST;
    }
    if (device != null && !device.isGpu()) {
      throw new IllegalArgumentException("the " + name + " back end needs a GPU, not " + device);
    }
    Backend backend;
    int count;
    try {
      backend = find(placement.backend(), name);
      count = backend.deviceCount(placement.options());
    } catch (NativeFailureException e) {
      if (name != null || device != null || needsGpu) {
        throw e;
      }
      LOG.info("The group uses the host back end: {}", e.getMessage());
      return HOST;
    }
    Accelerator gpu =
        backend.open(
            device != null ? device.index() : placement.localRank() % count, placement.options());
    String chosen = name != null ? name : backend.collectives().getFirst();
    return new GroupBackend(chosen, gpu, gpu.collectives(chosen, placement.options()));
  }

  /// A GPU for a group that is on the host. May block.
  public static Accelerator gpu(GroupSettings.Placement placement, Device device) {
    return find(placement.backend(), null).open(device.index(), placement.options());
  }

  private static Backend find(@Nullable Backend given, @Nullable String name) {
    List<Backend> backends = Backends.candidates(given);
    for (Backend backend : backends) {
      if (name == null ? !backend.collectives().isEmpty() : backend.collectives().contains(name)) {
        return backend;
      }
    }
    if (name == null) {
      throw Backends.noneFound();
    }
    Stream<String> known = backends.stream().flatMap(backend -> backend.collectives().stream());
    throw new IllegalArgumentException(
        "unknown back end '"
            + name
            + "': choose from "
            + Stream.concat(Stream.of(HOST.backend), known).toList()
            + (backends.isEmpty() ? ", or add io.tensorrelay:transport-nccl for nccl" : ""));
  }

  public Device device() {
    return gpu == null ? Device.cpu() : gpu.device();
  }

  public String version() {
    return library == null ? "host " + Limits.VERSION : library.version();
  }
}
