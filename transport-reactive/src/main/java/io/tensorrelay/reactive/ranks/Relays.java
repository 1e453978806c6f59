package io.tensorrelay.reactive.ranks;

import io.tensorrelay.Relay;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.net.Libraries;
import reactor.core.publisher.Mono;

/// Connects the relays that the API builds.
public final class Relays {
  private Relays() {}

  public static Mono<Relay> connect(RelaySettings settings) {
    Libraries.check();
    return Connector.connect(settings);
  }
}
