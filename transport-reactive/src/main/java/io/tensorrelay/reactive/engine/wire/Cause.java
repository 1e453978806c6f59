package io.tensorrelay.reactive.engine.wire;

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

  /// A peer that has closed may start again.
  static Cause peerClosed(String message) {
    return arrival -> new RelayClosedException(message, arrival, true);
  }

  /// The same for the parts of a call that the peer may have seen, which is not safe to repeat.
  default Cause afterProgress() {
    return arrival -> toError(arrival).afterProgress();
  }
}
