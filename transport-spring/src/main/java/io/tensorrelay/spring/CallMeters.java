package io.tensorrelay.spring;

import io.micrometer.core.instrument.MeterRegistry;
import io.tensorrelay.reactive.metrics.ServiceMeters;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.ObjectProvider;

/// Binds [ServiceMeters] to the application's registry, if it has one. The meters outlive a
/// shutdown, so that a registry's last push has the last calls.
final class CallMeters {
  private final ObjectProvider<MeterRegistry> registries;
  private @Nullable ServiceMeters ofServer;

  CallMeters(ObjectProvider<MeterRegistry> registries) {
    this.registries = registries;
  }

  /// Replaces the meters of the server before a restart.
  synchronized void bind(TensorServer server) {
    if (ofServer != null) {
      ofServer.close();
    }
    registries.ifUnique(registry -> ofServer = ServiceMeters.bind(server, registry));
  }

  void bind(TensorClient client) {
    registries.ifUnique(registry -> ServiceMeters.bind(client, registry));
  }
}
