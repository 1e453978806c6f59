package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.BlockSource;
import io.tensorrelay.reactive.engine.memory.Collector;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.tensor.Device;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// Where the messages of all of an engine's inboxes land, and how many wait there. For the loop.
public final class Landing {
  private final Memories memories;
  private final Workers workers;
  private final Budget budget;
  private final Device device;
  private final @Nullable Device chosen;
  private final AtomicInteger handingOver = new AtomicInteger();
  private volatile Runnable onHandedOver = () -> {};
  private int waiting;

  /// Tensors land on `chosen`. Without that, those of a GPU land on `device` and others on the
  /// host.
  public Landing(
      Memories memories, Workers workers, Budget budget, Device device, @Nullable Device chosen) {
    this.memories = memories;
    this.workers = workers;
    this.budget = budget;
    this.device = device;
    this.chosen = chosen;
  }

  /// The messages that have arrived, and have not been emitted.
  public int waiting() {
    return waiting;
  }

  /// Whether a message is on its way to a subscriber's thread, or that is busy with one.
  public boolean isHandingOver() {
    return handingOver.get() > 0;
  }

  /// Sets what runs, on any thread, whenever that ceases.
  public void onHandedOver(Runnable action) {
    onHandedOver = action;
  }

  void trackHandOver(Claim<?> claim) {
    handingOver.incrementAndGet();
    claim.onOver(() -> {
      if (handingOver.decrementAndGet() == 0) {
        onHandedOver.run();
      }
    });
  }

  void countWaiting(int change) {
    waiting += change;
  }

  Budget.Account openAccount(Runnable onRefund) {
    return budget.open(onRefund);
  }

  /// Lands tensors in the engine's pools, on the device of its settings.
  Function<Device, BlockSource> inPools() {
    return inPools(memories);
  }

  /// Lands tensors in the pools of `part`, on the device of the engine's settings.
  public Function<Device, BlockSource> inPools(Memories part) {
    return source -> part.pool(chosen != null ? chosen : source.isGpu() ? device : source);
  }

  /// Lands tensors in the engine's pool of this device.
  Function<Device, BlockSource> on(Device named) {
    return _ -> memories.pool(named);
  }

  /// Lands tensors in host memory that the collector frees.
  public Function<Device, BlockSource> collected() {
    return _ -> memories.collected();
  }

  /// Whether a tensor from `source` lands on the host, unless its stream says otherwise.
  boolean isOnHost(Device source) {
    return !(chosen != null ? chosen : source).isGpu();
  }

  /// Looks for tensors that the application has lost.
  void collect() {
    Collector.provoke(workers);
  }
}
