package io.tensorrelay;

import java.util.Optional;
import java.util.ServiceLoader;

/// Finds the engine.
final class Providers {
  private static final Optional<RelayProvider> RELAY =
      ServiceLoader.load(RelayProvider.class, Providers.class.getClassLoader()).findFirst();

  private Providers() {}

  static RelayProvider relay() {
    return RELAY.orElseThrow(() ->
        new IllegalStateException("no relay engine found: add io.tensorrelay:transport-reactive"));
  }
}
