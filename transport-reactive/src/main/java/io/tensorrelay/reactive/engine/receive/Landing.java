package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.memory.Collector;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.reactive.engine.memory.Memories;
import org.jspecify.annotations.Nullable;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.loop.Workers;


/// Where the messages of all of an engine's inboxes land, and how many wait there. For the loop.
public final class Landing {
  private final Memories memories;
  private final Workers workers;
  private final Budget budget;
  private final Device device;
  private final @Nullable Device chosen;
  private int waiting;

  /// Tensors land on `chosen`. Without that, those of a GPU land on `device` and others on the host.
  public Landing(Memories memories, Workers workers, Budget budget, Device device, @Nullable Device chosen) {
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

  void countWaiting(int change) {
    waiting += change;
  }

  Budget.Account openAccount(Runnable onRefund) {
    return budget.open(onRefund);
  }

  /// The pool for a tensor from `source`, on a stream that may have a choice of its own.
  Pool pool(Device source, @Nullable Device streams) {
    Device named = streams != null ? streams : chosen;
    return memories.pool(named != null ? named : source.isGpu() ? device : source);
  }

  /// Looks for tensors that the application has lost.
  void collect() {
    Collector.provoke(workers);
  }
}
