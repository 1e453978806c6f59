package io.tensorrelay.reactive.engine.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// The memory that one relay can use: the host's, and that of at most one GPU.
public final class Memories {
  private final @Nullable Accelerator gpu;
  private final Pool host;
  private final @Nullable Pool device;
  private final Copier copier;
  private final BlockSource collected;
  private final Set<Memories> parts = ConcurrentHashMap.newKeySet();
  private volatile boolean closed;
  private volatile Consumer<Slab> onRetire = Slab::release;

  /// Sets up the pools and the device's queue, which may block.
  public Memories(
      Allocator hostAllocator, @Nullable Accelerator gpu, long cacheBytes, Workers workers) {
    this.gpu = gpu;
    this.host =
        new Pool(
            hostAllocator,
            new Region(Arena.ofAuto().allocate(0, 8), gpu),
            cacheBytes,
            workers,
            this::retire);
    this.device =
        gpu == null
            ? null
            : new Pool(
                Allocator.device(gpu),
                new Region(gpu.device(), 0, 0, gpu),
                cacheBytes,
                workers,
                this::retire);
    this.copier = new Copier(gpu);
    this.collected = new CollectedBlocks(gpu, workers);
  }

  private Memories(Memories whole) {
    this.gpu = whole.gpu;
    this.host = whole.host.newSibling();
    this.device =
        whole.device == null ? null : whole.device.newSibling(Allocator.zeroedDevice(whole.gpu()));
    this.copier = whole.copier;
    this.collected = whole.collected;
  }

  /// The same with pools of its own, for a peer that must not be shown the slabs of others. The
  /// caller ends it with [#closePools()].
  public Memories newPart() {
    Memories part = new Memories(this);
    parts.add(part);
    if (closed) {
      part.closePools();
    }
    return part;
  }

  /// Host memory for tensors that need no closing.
  public BlockSource collected() {
    return collected;
  }

  /// Hands each slab that a pool drops to `owner`, which releases it.
  public void onRetire(Consumer<Slab> owner) {
    onRetire = owner;
  }

  public boolean hasGpu() {
    return gpu != null;
  }

  public Accelerator gpu() {
    if (gpu == null) {
      throw new IllegalArgumentException("this relay has no GPU");
    }
    return gpu;
  }

  /// Refuses a device that this relay cannot reach.
  public Device check(Device where) {
    if (where.isGpu() && (gpu == null || !gpu.device().equals(where))) {
      throw new IllegalArgumentException(
          "this relay cannot use "
              + where
              + ": "
              + (gpu == null ? "it has no GPU" : "its GPU is " + gpu.device()));
    }
    return where;
  }

  public Pool pool(Device where) {
    return check(where).isGpu() ? requireNonNull(device) : host;
  }

  public Copier copier() {
    return copier;
  }

  public long usedBytes() {
    return pools().stream().mapToLong(Pool::usedBytes).sum()
        + parts.stream().mapToLong(Memories::usedBytes).sum();
  }

  /// Lets the pools give up what has been idle. Call it about once a second.
  public void tick() {
    pools().forEach(Pool::tick);
    parts.forEach(Memories::tick);
    parts.removeIf(Memories::isGone);
  }

  private boolean isGone() {
    return closed
        && parts.isEmpty()
        && pools().stream().allMatch(pool -> pool.allocatedBytes() == 0);
  }

  /// Frees what is unused now, and the rest as tensors are closed.
  public void closePools() {
    closed = true;
    pools().forEach(Pool::close);
    parts.forEach(Memories::closePools);
  }

  /// Also frees the device's queues. Call it once the loop has stopped.
  public void close() {
    closePools();
    copier.close();
  }

  private List<Pool> pools() {
    return device == null ? List.of(host) : List.of(host, device);
  }

  private void retire(Slab slab) {
    onRetire.accept(slab);
  }
}
