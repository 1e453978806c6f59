package io.tensorrelay.reactive.metrics;

import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.Timer;
import io.tensorrelay.Relay;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.observe.Transfer;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.tensor.Device;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Supplier;
import reactor.core.Disposable;

/// A relay's meters in a Micrometer registry. Only this package needs `micrometer-core`.
public final class RelayMeters implements AutoCloseable {
  private record Key(boolean sent, int peer, String transport, String outcome) {}

  private final MeterRegistry registry;
  private final Tags common;
  private final MeterSet meters;

  /// For the relay's thread.
  private final Map<Key, Consumer<Transfer>> recorders = new HashMap<>();

  private final Disposable listening;

  private RelayMeters(ReactiveRelay relay, MeterRegistry registry) {
    this.registry = registry;
    this.meters =
        new MeterSet(
            registry,
            "relay",
            relay.settings().identity().name(),
            Tags.of("rank", String.valueOf(relay.rank())));
    this.common = meters.tags();
    for (int peer = 0; peer < relay.worldSize(); peer++) {
      if (relay.neighbours().has(peer)) {
        addCredits(relay, peer);
      }
    }
    Memories memories = relay.engine().memories();
    addPool(Device.cpu(), memories);
    if (memories.hasGpu()) {
      addPool(memories.gpu().device(), memories);
    }
    this.listening = relay.engine().observers().add(this::record);
  }

  /// Starts measuring, until the result is closed.
  @SuppressWarnings("exports") // Callers who have a registry read Micrometer already.
  public static RelayMeters bind(Relay relay, MeterRegistry registry) {
    if (!(relay instanceof ReactiveRelay engine)) {
      throw new IllegalArgumentException(relay + " is not a relay of transport-reactive");
    }
    return new RelayMeters(engine, registry);
  }

  private void addCredits(ReactiveRelay relay, int peer) {
    // Looked up each time, since a peer that rejoins has a new link.
    Supplier<Number> inUse =
        () -> {
          Link link = relay.neighbours().find(peer);
          return link == null ? 0 : link.sender().credits().inUse();
        };
    meters.keep(
        Gauge.builder("tensorrelay.credits.used", inUse)
            .tags(common.and("peer", String.valueOf(peer)))
            .register(registry));
  }

  private void addPool(Device device, Memories memories) {
    Pool pool = memories.pool(device);
    Tags tags = common.and("device", device.toString());
    meters.keep(
        Gauge.builder("tensorrelay.pool.used", pool::usedBytes)
            .baseUnit("bytes")
            .tags(tags)
            .register(registry));
    meters.keep(
        Gauge.builder("tensorrelay.pool.size", pool::allocatedBytes)
            .baseUnit("bytes")
            .tags(tags)
            .register(registry));
  }

  private void record(Transfer transfer) {
    recorders
        .computeIfAbsent(
            new Key(transfer.sent(), transfer.peer(), transfer.transport(), transfer.outcome()),
            this::recorder)
        .accept(transfer);
  }

  private Consumer<Transfer> recorder(Key key) {
    Tags path = common.and("peer", String.valueOf(key.peer()), "transport", key.transport());
    Tags tags = path.and("direction", key.sent() ? "sent" : "received");
    if (!key.outcome().equals(Transfer.COMPLETED)) {
      Counter ended =
          meters.keep(
              key.outcome().equals(Transfer.CANCELLED)
                  ? registry.counter("tensorrelay.cancellations", tags)
                  : registry.counter("tensorrelay.errors", tags.and("error", key.outcome())));
      return _ -> ended.increment();
    }
    Timer transfers = meters.keep(registry.timer("tensorrelay.transfers", tags));
    Counter bytes =
        meters.keep(
            Counter.builder("tensorrelay.transferred")
                .baseUnit("bytes")
                .tags(tags)
                .register(registry));
    Timer creditWait =
        key.sent() ? meters.keep(registry.timer("tensorrelay.credits.wait", path)) : null;
    return transfer -> {
      transfers.record(transfer.nanos(), TimeUnit.NANOSECONDS);
      bytes.increment((double) transfer.bytes());
      if (creditWait != null) {
        creditWait.record(Math.max(0, transfer.creditWaitNanos()), TimeUnit.NANOSECONDS);
      }
    };
  }

  /// Stops measuring, and removes the meters, which would keep the relay from being collected.
  @Override
  public void close() {
    listening.dispose();
    meters.close();
  }
}
