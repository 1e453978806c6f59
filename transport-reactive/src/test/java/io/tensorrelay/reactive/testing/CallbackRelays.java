package io.tensorrelay.reactive.testing;

import reactor.core.scheduler.Scheduler;

/// Test relays with a callback scheduler.
final class CallbackRelays {
  private CallbackRelays() {}

  static TestRelays pair(Scheduler callbacks) {
    return world(2, callbacks);
  }

  /// Only rank 0 has the scheduler.
  static TestRelays world(int size, Scheduler callbacks) {
    return TestRelays.of(
        size,
        (builder, rank) -> {
          if (rank == 0) {
            builder.callbacksOn(callbacks);
          }
        });
  }
}
