package io.tensorrelay.reactive.engine.memory;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// The memory that one relay can use: the host's, and that of at most one GPU.
public final class Memories {
  private final @Nullable Accelerator gpu;
  private final Pool host;
  private final @Nullable Pool device;
  private final Copier copier;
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
    return host.usedBytes() + (device == null ? 0 : device.usedBytes());
  }

  /// Lets the pools give up what has been idle. Call it about once a second.
  public void tick() {
    pools().forEach(Pool::tick);
  }

  /// Frees what is unused now, and the rest as tensors are closed.
  public void closePools() {
    pools().forEach(Pool::close);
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
