package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.groups.GroupBackend;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.Topology;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/// Allocates one symmetric memory on all ranks of a group, step by step. It blocks.
final class Allocating {
  private static final String SHM = "shm";
  private static final String NCCL = "nccl";
  private static final String NVSHMEM = "nvshmem";

  private final ReactiveGroup group;
  private final GroupResources resources;
  private final GroupTeam team;
  private final SymmetricSettings settings;
  private final List<SymmetricAllocation> allocations = new ArrayList<>();
  private String provider = "";
  private @Nullable Accelerator gpu;
  private @Nullable SymmetricHeap heap;
  private @Nullable Signaller signaller;

  Allocating(ReactiveGroup group, GroupTeam team, SymmetricSettings settings) {
    this.group = group;
    this.resources = group.resources();
    this.team = team;
    this.settings = settings;
  }

  SymmetricMemory run() {
    List<String> asked = team.agree(this::open);
    for (int rank = 1; rank < asked.size(); rank++) {
      if (!asked.get(rank).equals(asked.getFirst())) {
        throw new MismatchException(
            "rank 0 allocates "
                + Limits.printable(asked.getFirst())
                + ", but rank "
                + rank
                + " "
                + Limits.printable(asked.get(rank)));
      }
    }
    try {
      return assemble();
    } catch (RuntimeException e) {
      Signaller made = signaller;
      if (!allocations.isEmpty()) {
        Workers.THREADS.execute(() ->
            Loop.guarded(() ->
                Closing.release(
                    resources,
                    team.topic(),
                    allocations,
                    () -> Optional.ofNullable(made).ifPresent(Signaller::close))));
      }
      throw e;
    }
  }

  /// Finds the provider, and returns what all ranks must agree on.
  private String open() {
    Device device = requireNonNullElse(settings.device(), group.device());
    provider = requireNonNullElse(settings.provider(), device.isGpu() ? "cuda-ipc" : SHM);
    checkOnly(
        NCCL,
        settings.existing() != 0 || settings.queuePairs() > 0,
        "register and deviceCommunicator are");
    checkOnly(NVSHMEM, settings.teamStride() > 0, "teamStride is");
    if (provider.equals(SHM)) {
      if (settings.device() != null && device.isGpu()) {
        throw new IllegalArgumentException("the shm provider cannot use " + device);
      }
      heap = hostHeap();
    } else {
      heap = deviceHeap(device);
    }
    return "%d bytes and %d on the host from %s, aligned to %d, with stride %d, %d queue pairs and hybrid mode %s"
        .formatted(
            settings.bytes(),
            settings.hostBytes(),
            provider,
            settings.alignment(),
            settings.teamStride(),
            settings.queuePairs(),
            settings.hybrid() ? "on" : "off");
  }

  private void checkOnly(String name, boolean used, String what) {
    if (used && !provider.equals(name)) {
      throw new IllegalArgumentException(what + " only for the " + name + " provider");
    }
  }

  private SymmetricHeap hostHeap() {
    return new SharedHeap(
        resources.settings().linkSettings().placement().sharedMemoryDirectory(), gpu);
  }

  private SymmetricHeap deviceHeap(Device device) {
    if (!device.isGpu() || (group.device().isGpu() && !device.equals(group.device()))) {
      throw new IllegalArgumentException(
          "provider '"
              + provider
              + "' cannot use "
              + device
              + " in a group on "
              + group.device()
              + ": choose shm, or a GPU with device(...)");
    }
    GroupSettings.Placement placement = resources.settings().placement();
    Map<String, String> options = new HashMap<>(placement.options());
    options.putAll(settings.options());
    Accelerator own =
        group.device().isGpu()
            ? requireNonNull(resources.groupBackend().gpu())
            : GroupBackend.gpu(placement, device);
    gpu = own;
    return own.symmetric(provider, options)
        .orElseGet(() -> {
          if (own.transport(provider, options) instanceof MappingTransport transport) {
            return new MappedHeap(own, transport);
          }
          throw new IllegalArgumentException("'" + provider + "' provides no symmetric memory");
        });
  }

  private SymmetricMemory assemble() {
    SymmetricAllocation buffer = add(requireNonNull(heap), settings);
    SymmetricAllocation pad = add(heap, settings.plain((long) Integer.BYTES * team.size()));
    SymmetricAllocation host =
        settings.hostBytes() == 0 ? null : add(hostHeap(), settings.plain(settings.hostBytes()));
    // Nobody has the memory before all have cleared theirs.
    List<String> reports = team.agree(() -> prepare(buffer, pad));
    List<BitSet> maps =
        reports.stream()
            .map(report ->
                BitSet.valueOf(HexFormat.of().parseHex(report.substring(0, report.indexOf(' ')))))
            .toList();
    List<String> hosts =
        reports.stream().map(report -> report.substring(report.indexOf(' '))).toList();
    Topology seen =
        Topologies.of(team.rank(), hosts, (from, to) -> maps.get(from).get(to), settings.hybrid());
    int block = buffer.segment().nvlinkRanks();
    Topology topology =
        block == 0
            ? seen
            : new Topology(seen.rank(), seen.size(), block, seen.hybrid(), seen.fullyConnected());
    return start(
        new AddressMap(group.operationQueue().info(), buffer, host, pad, maps),
        topology,
        requireNonNull(signaller));
  }

  private SymmetricAllocation add(SymmetricHeap from, SymmetricSettings wanted) {
    allocations.add(
        new SymmetricAllocation(from.allocate(team, wanted), wanted.bytes(), team.size(), gpu));
    return allocations.getLast();
  }

  /// Readies this rank's memory, and reports whose it reaches and on which host it is.
  private String prepare(SymmetricAllocation buffer, SymmetricAllocation pad) {
    if (buffer.whole(team.rank()).address() % settings.alignment() != 0) {
      throw new IllegalArgumentException(
          "the " + provider + " provider cannot align to " + settings.alignment() + " bytes");
    }
    if (settings.existing() == 0) {
      buffer.clear(team.rank());
    }
    pad.clear(team.rank());
    signaller = gpu == null ? new HostSignaller() : gpu.newSignaller();
    BitSet reached = new BitSet();
    IntStream.range(0, team.size())
        .filter(rank -> buffer.reaches(rank) && pad.reaches(rank))
        .forEach(reached::set);
    return HexFormat.of().formatHex(reached.toByteArray()) + " " + bootId();
  }

  /// Containers on one host share it, although their host names differ.
  private static String bootId() {
    try {
      return Files.readString(Path.of("/proc/sys/kernel/random/boot_id")).strip();
    } catch (IOException e) {
      return "unknown";
    }
  }

  private SymmetricMemory start(AddressMap addresses, Topology topology, Signaller device) {
    Loop loop = resources.loop();
    Dispatcher dispatcher = new Dispatcher(loop, device, new Forcing(addresses, device)::force);
    Closing closing = new Closing(group, team.topic(), addresses.allocations(), dispatcher, device);
    loop.execute(() -> loop.add(dispatcher));
    closing.tie(
        group
            .operationQueue()
            .ending()
            .subscribe(cause -> dispatcher.later(() -> dispatcher.onGroupEnded(cause))));
    closing.tie(resources.whileOpen(() -> closing.startAndWait(Duration.ZERO)));
    Access.Shared shared =
        new Access.Shared(
            group,
            addresses,
            dispatcher,
            new Transport(provider, "symmetric memory"),
            new AtomicIntegerArray(team.size()),
            gpu);
    // These libraries free in an order that all ranks share, which collections do not have.
    boolean ordered = provider.equals(NCCL) || provider.equals(NVSHMEM);
    ReactiveGroup.whenLost(shared, () -> closing.onLost(!ordered));
    return new ReactiveSymmetricMemory(shared, topology, device.stream(), closing);
  }
}
