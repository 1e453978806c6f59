package io.tensorrelay.reactive.transfer;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.ThreadHop;
import io.tensorrelay.reactive.credit.Budget;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Memories;
import io.tensorrelay.reactive.observe.Observers;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.util.HashSet;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;

/// What all the links of one relay share.
///
/// @param device the relay's device
/// @param handingOver the inboxes that are passing messages to the callback scheduler; for the loop
public record Host(
    Loop loop,
    Workers workers,
    Memories memories,
    Budget budget,
    RelaySettings settings,
    Device device,
    Set<Inbox> handingOver,
    Observers observers) {
  /// Puts together a relay's parts, with a fresh budget.
  public static Host of(
      Loop loop, Workers workers, Memories memories, RelaySettings settings, Device device) {
    Budget budget = new Budget(settings.flow().streamBudget(), settings.flow().totalBudget());
    return new Host(
        loop,
        workers,
        memories,
        budget,
        settings,
        device,
        new HashSet<>(),
        new Observers(settings.identity().rank()));
  }

  /// The same, for the relay's own streams, which must not wait for the application's scheduler.
  public Host withoutCallbacks() {
    RelaySettings direct = settings.withCallbacks(null);
    return new Host(loop, workers, memories, budget, direct, device, handingOver, observers);
  }

  public int rank() {
    return settings.identity().rank();
  }

  public long timeoutNs(TransferOptions options) {
    return Timer.nanos(
        Objects.requireNonNullElse(options.timeout(), settings.timing().operation()));
  }

  /// Moves a publisher's signals to the callback scheduler, if there is one. A cancel discards what
  /// has not reached its callback, and interrupts none.
  public <T> Flux<T> signalled(Flux<T> source) {
    Scheduler callbacks = settings.callbacks();
    return callbacks == null ? source : ThreadHop.onDemand(source, callbacks);
  }

  /// As [#signalled(Flux)], for one value.
  public <T> Mono<T> signalled(Mono<T> source) {
    Scheduler callbacks = settings.callbacks();
    return callbacks == null ? source : ThreadHop.onDemand(source, callbacks);
  }

  @Nullable Fence fence(TransferOptions options) {
    DeviceOrder order = options.order();
    return order == null ? null : memories.gpu().fence(order);
  }

  Device landing(Device source) {
    Device chosen = settings.placement().landing();
    return chosen != null ? chosen : source.isGpu() ? device : source;
  }
}
