package io.tensorrelay.reactive.engine.handshake;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The handshake's second step, which says who may be a peer. The engine leaves it to its user. For
/// the loop.
public interface Admission {
  /// What it adds to this side's HELLO.
  default Map<String, String> fields() {
    return Map.of();
  }

  /// How errors name whoever has said this, before that has proved anything.
  default String label(Hello peer) {
    return "'" + peer.name() + "'";
  }

  /// Why a caller has come to the wrong place, if it has. It is told before it has proved anything.
  default @Nullable String whyStale(Hello caller) {
    return null;
  }

  /// Judges a peer that has proved the secret, by returning or by throwing [Declined] or a
  /// `MismatchException`.
  void admit(Greeting greeting);
}
