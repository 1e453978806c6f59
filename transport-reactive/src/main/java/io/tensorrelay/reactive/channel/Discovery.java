package io.tensorrelay.reactive.channel;

import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.channel.direct.DirectProvider;
import io.tensorrelay.reactive.channel.mapped.ShmProvider;
import io.tensorrelay.reactive.channel.tagged.TaggedProvider;
import io.tensorrelay.reactive.channel.tcp.TcpProvider;
import io.tensorrelay.reactive.engine.Hardware;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.shm.SharedDirectory;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.spi.NetworkProvider;
import io.tensorrelay.tensor.Device;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.ServiceLoader;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Finds the GPU, the shared memory and the channel providers that an engine's settings ask for.
public final class Discovery {
  private final RelaySettings.Placement placement;
  private final long stallNs;
  private final List<ChannelProvider> installed =
      ServiceLoader.load(ChannelProvider.class, Discovery.class.getClassLoader()).stream()
          .map(ServiceLoader.Provider::get)
          .toList();
  private final List<NetworkProvider> networks =
      ServiceLoader.load(NetworkProvider.class, Discovery.class.getClassLoader()).stream()
          .map(ServiceLoader.Provider::get)
          .toList();
  private final List<String> hostTransports =
      Stream.of(
              Stream.of(Transport.AUTO, ShmProvider.NAME, TcpProvider.NAME),
              installed.stream().map(ChannelProvider::name),
              networks.stream().map(NetworkProvider::name))
          .flatMap(names -> names)
          .toList();

  private Discovery(RelaySettings.Placement placement, RelaySettings.Timing timing) {
    this.placement = placement;
    this.stallNs = Math.max(Timer.nanos(timing.operation()), 2 * Timer.nanos(timing.peer()));
  }

  /// May block. Unless the settings name a GPU, it takes `preferredGpu` modulo their number.
  public static Hardware open(
      RelaySettings.Placement placement, RelaySettings.Timing timing, int preferredGpu) {
    return new Discovery(placement, timing).open(preferredGpu, false);
  }

  /// The same for a client or a server, whose links hold no memory while they are idle.
  public static Hardware openForServices(
      RelaySettings.Placement placement, RelaySettings.Timing timing, int preferredGpu) {
    return new Discovery(placement, timing).open(preferredGpu, true);
  }

  private Hardware open(int preferredGpu, boolean forServices) {
    // A missing library is reported now, without waiting for a peer.
    networks.stream()
        .filter(network -> network.name().equals(placement.transport()))
        .forEach(network -> network.load(placement.options()));
    GpuProvider onGpu = openGpu(preferredGpu, forServices);
    Accelerator gpu = onGpu.gpu();
    SharedMemory shared =
        placement.transport().equals(TcpProvider.NAME)
            ? new SharedMemory(null, "tcp needs none")
            : SharedMemory.open(placement.sharedMemoryDirectory());
    List<ChannelProvider> providers =
        new ArrayList<>(
            forServices
                ? List.of(new ServiceShmProvider(shared))
                : List.of(new DirectProvider(), new ShmProvider(shared)));
    providers.addAll(installed);
    for (NetworkProvider network : networks) {
      providers.add(new TaggedProvider(network, placement, stallNs, forServices));
    }
    Collections.addAll(
        providers, new TcpProvider(), forServices ? onGpu.forServices(shared) : onGpu);
    // Host tensors are shared only if shm might carry them.
    SharedDirectory files =
        Set.of(Transport.AUTO, ShmProvider.NAME).contains(placement.transport())
            ? shared.opened()
            : null;
    return new Hardware(
        gpu,
        gpu == null ? Device.cpu() : Objects.requireNonNullElse(placement.device(), gpu.device()),
        shared,
        files == null ? Allocator.privateHost(gpu) : files.allocator(gpu),
        List.copyOf(providers));
  }

  private GpuProvider openGpu(int preferred, boolean onlyIfNamed) {
    Backend backend = backend();
    Device wanted = gpuNamedBy(placement);
    boolean byTransport = !hostTransports.contains(placement.transport());
    if (placement.device() != null && wanted == null && !byTransport) {
      return none("its device is set to cpu");
    }
    // A context takes half a gigabyte of the model's GPU, and a gateway needs none.
    if (onlyIfNamed && wanted == null && !byTransport && placement.backend() == null) {
      return none("its device is not set to one");
    }
    try {
      if (backend == null) {
        throw Backends.noneFound();
      }
      int count = backend.deviceCount(placement.options());
      int index = wanted != null ? wanted.index() : preferred % count;
      if (index >= count) {
        throw new IllegalArgumentException(
            "there is no " + wanted + ": this host has " + count + (count == 1 ? " GPU" : " GPUs"));
      }
      Accelerator gpu = backend.open(index, placement.options());
      if (byTransport) {
        // A missing library is reported now, without waiting for a peer.
        var _ = gpu.transport(placement.transport(), placement.options());
      }
      return new GpuProvider(gpu, backend.transports(), "", placement.options(), stallNs, null);
    } catch (NativeFailureException e) {
      if (wanted != null || byTransport) {
        throw e;
      }
      return none(String.valueOf(e.getMessage()));
    }
  }

  private GpuProvider none(String why) {
    return new GpuProvider(null, List.of(), why, placement.options(), stallNs, null);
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

  private @Nullable Backend backend() {
    List<Backend> backends = Backends.candidates(placement.backend());
    String name = placement.transport();
    if (hostTransports.contains(name)) {
      return backends.isEmpty() ? null : backends.getFirst();
    }
    return backends.stream()
        .filter(backend -> backend.transports().contains(name))
        .findFirst()
        .orElseThrow(() -> {
          Stream<String> known =
              Stream.concat(
                  hostTransports.stream(),
                  backends.stream().flatMap(backend -> backend.transports().stream()));
          return new IllegalArgumentException(
              "unknown transport '"
                  + name
                  + "': choose from "
                  + known.toList()
                  + (backends.isEmpty()
                      ? ", or add io.tensorrelay:transport-nccl for cuda-ipc and nccl"
                      : "")
                  + (name.equals("ucx") ? ", or add io.tensorrelay:transport-ucx for ucx" : ""));
        });
  }
}
