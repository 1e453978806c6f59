package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.wire.Cause;

/// A `send` that fills an outbox. For the loop.
public interface Feeder {
  void onDemand();

  /// Ends its wait in the [FeederQueue]. Returns how many elements it asked for, up to `most`.
  long onGrant(long most);

  /// No more puts are taken.
  void onClosed(Cause cause);
}
