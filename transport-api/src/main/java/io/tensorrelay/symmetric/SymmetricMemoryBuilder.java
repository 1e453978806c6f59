package io.tensorrelay.symmetric;

import static io.tensorrelay.launch.Checks.inRange;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.Implementation;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.tensor.Device;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Settings for a [SymmetricMemory], which every rank gives alike. Not thread-safe.
public final class SymmetricMemoryBuilder {
  /// The option that names NVSHMEM's host library.
  public static final String NVSHMEM_LIBRARY = "nvshmem.library";

  private static final long MAX_BYTES = 1L << 48;
  private static final long MAX_ALIGNMENT = 2 << 20;

  private final Group group;
  private final long bytes;
  private final Map<String, String> options = new HashMap<>();
  private long hostBytes;
  private @Nullable String provider;
  private @Nullable Device device;
  private long alignment = 256;
  private long existing;
  private boolean hybrid;
  private int teamStride;
  private int queuePairs;

  SymmetricMemoryBuilder(Group group, long bytes) {
    this.group = requireNonNull(group);
    this.bytes = inRange("the size", bytes, 1, MAX_BYTES);
  }

  /// `shm`, `cuda-ipc`, `nvshmem` or `nccl`. By default `cuda-ipc` on a GPU, and otherwise `shm`.
  public SymmetricMemoryBuilder provider(String name) {
    this.provider = requireNonNull(name);
    return this;
  }

  /// The GPU, where the group is on the host. By default the group's device.
  public SymmetricMemoryBuilder device(Device device) {
    this.device = device;
    return this;
  }

  /// Adds a segment of shared host memory to each rank, which is pinned if there is a GPU.
  public SymmetricMemoryBuilder hostBytes(long size) {
    this.hostBytes = inRange("hostBytes", size, 0, MAX_BYTES);
    return this;
  }

  /// What this rank's buffer's address must be a multiple of: a power of two, 256 by default.
  ///
  /// It may be up to a page on `shm`, and otherwise up to 2 MiB.
  public SymmetricMemoryBuilder alignment(long multiple) {
    if (Long.bitCount(multiple) != 1) {
      throw new IllegalArgumentException("an alignment is a power of two, not " + multiple);
    }
    this.alignment = inRange("the alignment", multiple, Long.BYTES, MAX_ALIGNMENT);
    return this;
  }

  /// Whether the [Topology] and the device communicator have two levels. By default not.
  public SymmetricMemoryBuilder hybrid(boolean twoLevels) {
    this.hybrid = twoLevels;
    return this;
  }

  /// For `nccl`: registers the caller's range, which it neither clears nor frees. The range must
  /// come from CUDA's virtual memory API, as `ncclMemAlloc`'s does, and start at a multiple of
  /// 4096.
  public SymmetricMemoryBuilder register(long deviceAddress) {
    this.existing = inRange("the address", deviceAddress, 1, Long.MAX_VALUE);
    return this;
  }

  /// For `nccl`: also makes a device communicator, with this many network contexts. Its traffic
  /// class is the group's option `nccl.trafficClass`.
  ///
  /// NCCL gets the count from 2.28.7, connects along rails in hybrid mode from 2.29.7, and gets the
  /// traffic class from 2.30. The group's communicator always gets that class. This is refused on
  /// an NCCL newer than 2.30.7, whose layout the library does not know: call `ncclDevCommCreate` on
  /// `handles().communicator()` there.
  public SymmetricMemoryBuilder deviceCommunicator(int queuePairs) {
    this.queuePairs = (int) inRange("queuePairs", queuePairs, 1, 4096);
    return this;
  }

  /// For `nvshmem`: also makes the team of the ranks that equal this one modulo `stride`.
  public SymmetricMemoryBuilder teamStride(int stride) {
    if (stride < 1 || group.size() % stride != 0) {
      throw new IllegalArgumentException(
          "a stride must divide the " + group.size() + " ranks, and " + stride + " does not");
    }
    this.teamStride = stride;
    return this;
  }

  /// Sets an option of the provider, such as [#NVSHMEM_LIBRARY], beside those of the group.
  public SymmetricMemoryBuilder option(String key, String value) {
    options.put(key, value);
    return this;
  }

  /// On subscription, which every rank makes at the same place among the group's operations,
  /// allocates zeroed memory and maps the peers'. If one rank fails, all do. The subscriber closes
  /// it, and is signalled on a thread that may block. After a cancel it is closed when it is made.
  public Mono<SymmetricMemory> allocate() {
    SymmetricSettings settings =
        new SymmetricSettings(
            bytes,
            hostBytes,
            provider,
            device,
            alignment,
            existing,
            hybrid,
            teamStride,
            queuePairs,
            Map.copyOf(options));
    return Mono.defer(() -> Implementation.get().allocate(group, settings));
  }
}
