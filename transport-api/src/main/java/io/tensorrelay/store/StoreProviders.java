package io.tensorrelay.store;

import io.tensorrelay.internal.StoreProvider;
import io.tensorrelay.launch.Engines;
import java.util.function.Supplier;

/// Finds the store's implementation.
final class StoreProviders {
  private static final Supplier<StoreProvider> FIRST = Engines.find(StoreProvider.class, "store");

  private StoreProviders() {}

  static StoreProvider first() {
    return FIRST.get();
  }
}
