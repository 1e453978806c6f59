package io.tensorrelay.internal;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import reactor.core.publisher.Mono;

/// The engine behind [Relay#builder()]. Found through `ServiceLoader`.
public interface RelayProvider {
  Mono<Relay> connect(RelaySettings settings);

  String writeOffer(Offer offer);

  Offer readOffer(String json);
}
