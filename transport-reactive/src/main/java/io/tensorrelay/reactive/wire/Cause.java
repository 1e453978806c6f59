package io.tensorrelay.reactive.wire;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;

/// Why operations end. Each gets its own error, because they differ in what may have arrived.
@FunctionalInterface
public interface Cause {
  RelayException toError(Arrival arrival);

  static Cause closed(String message) {
    return arrival -> new RelayClosedException(message, arrival);
  }
}
