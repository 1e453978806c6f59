package io.tensorrelay;

import io.tensorrelay.internal.RelayProvider;
import io.tensorrelay.launch.Engines;
import java.util.function.Supplier;

/// Finds the engine.
final class Providers {
  private static final Supplier<RelayProvider> RELAY =
      Engines.find(RelayProvider.class, "relay engine");

  private Providers() {}

  static RelayProvider relay() {
    return RELAY.get();
  }
}
