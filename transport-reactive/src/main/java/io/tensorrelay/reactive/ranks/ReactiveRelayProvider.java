package io.tensorrelay.reactive.ranks;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.internal.RelayProvider;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.net.Libraries;
import io.tensorrelay.reactive.ranks.OfferJson;
import reactor.core.publisher.Mono;

/// Gives the API its engine.
public final class ReactiveRelayProvider implements RelayProvider {
  public ReactiveRelayProvider() {}

  @Override
  public Mono<Relay> connect(RelaySettings settings) {
    Libraries.check();
    return Connector.connect(settings);
  }

  @Override
  public String writeOffer(Offer offer) {
    return OfferJson.write(offer);
  }

  @Override
  public Offer readOffer(String json) {
    return OfferJson.read(json);
  }
}
