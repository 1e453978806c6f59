package io.tensorrelay.reactive.metrics;

import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.Timer;
import io.tensorrelay.reactive.service.CallObservers;
import io.tensorrelay.reactive.service.client.ReactiveClient;
import io.tensorrelay.reactive.service.server.ReactiveServer;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import reactor.core.Disposable;

/// The meters of a server's or a client's routes, in a Micrometer registry.
public final class ServiceMeters implements AutoCloseable {
  private record Key(String route, Status status) {}

  private final MeterRegistry registry;
  private final MeterSet meters;
  private final String prefix;
  private final Disposable listening;

  /// For the loop.
  private final Map<Key, Timer> timers = new HashMap<>();

  private ServiceMeters(MeterRegistry registry, String side, String id, CallObservers observers) {
    this.registry = registry;
    this.meters = new MeterSet(registry, side, id, Tags.empty());
    this.prefix = "tensorrelay." + side + ".calls";
    this.listening = observers.add(this::record);
  }

  /// Starts measuring, until the result is closed.
  @SuppressWarnings("exports") // Callers who have a registry read Micrometer already.
  public static ServiceMeters bind(TensorServer server, MeterRegistry registry) {
    if (!(server instanceof ReactiveServer own)) {
      throw new IllegalArgumentException(server + " is not a server of transport-reactive");
    }
    ServiceMeters bound = new ServiceMeters(registry, "server", own.id(), own.observers());
    own.routes()
        .forEach((name, route) -> {
          bound.addGauge("running", name, route::running);
          bound.addGauge("queued", name, route::queued);
        });
    return bound;
  }

  /// The same for a client.
  @SuppressWarnings("exports")
  public static ServiceMeters bind(TensorClient client, MeterRegistry registry) {
    if (!(client instanceof ReactiveClient own)) {
      throw new IllegalArgumentException(client + " is not a client of transport-reactive");
    }
    return new ServiceMeters(registry, "client", own.id(), own.observers());
  }

  private void addGauge(String name, String route, Supplier<Number> value) {
    var _ =
        meters.keep(
            Gauge.builder(prefix + "." + name, value)
                .tags(meters.tags().and("route", route))
                .register(registry));
  }

  private void record(CallResult result) {
    timers
        .computeIfAbsent(
            new Key(result.route(), result.status()),
            key ->
                meters.keep(
                    registry.timer(
                        prefix,
                        meters.tags().and("route", key.route(), "status", key.status().name()))))
        .record(result.elapsed());
  }

  /// Stops measuring, and removes the meters.
  @Override
  public void close() {
    listening.dispose();
    meters.close();
  }
}
