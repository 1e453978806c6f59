package io.tensorrelay.store;

import java.util.Optional;
import java.util.ServiceLoader;

/// Finds the store's implementation.
final class StoreProviders {
  private static final Optional<StoreProvider> FIRST =
      ServiceLoader.load(StoreProvider.class, StoreProviders.class.getClassLoader()).findFirst();

  private StoreProviders() {}

  static StoreProvider first() {
    return FIRST.orElseThrow(
        () -> new IllegalStateException("no store found: add io.tensorrelay:transport-reactive"));
  }
}
