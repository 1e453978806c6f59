package io.tensorrelay;

import reactor.core.publisher.Mono;

/// The engine behind [Relay#builder()]. Found through `ServiceLoader`; not for applications.
public interface RelayProvider {
  Mono<Relay> connect(RelaySettings settings);

  String writeOffer(Offer offer);

  Offer readOffer(String json);
}
