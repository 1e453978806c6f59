package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.transfer.Fingerprint;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Limits;
import java.util.LinkedHashMap;
import java.util.SequencedMap;
import org.jspecify.annotations.Nullable;

/// The keys of the latest puts that arrived from one peer, each with its stream. For the loop.
public final class RetryWindow {
  private record Key(long stream, String key) {}

  private final SequencedMap<Key, Fingerprint> keys = new LinkedHashMap<>();
  private final int capacity;

  public RetryWindow(int capacity) {
    this.capacity = capacity;
  }

  /// Forgets all that does not hold on a new link. That leaves the default stream's keys, if the
  /// link is `resumed` with the same process.
  public void onNewLink(boolean resumed) {
    keys.keySet().removeIf(key -> !resumed || key.stream() != StreamNumbers.DEFAULT);
  }

  boolean hasArrived(long stream, OfferFrame offer) {
    return find(stream, offer) != null;
  }

  /// Says how an offer differs from what has arrived under its key, or null if it does not.
  @Nullable String mismatch(long stream, OfferFrame offer) {
    Fingerprint arrived = find(stream, offer);
    String difference = arrived == null ? null : arrived.differenceFrom(fingerprint(offer));
    return difference == null
        ? null
        : "key '" + Limits.printable(offer.key()) + "' was used for " + difference;
  }

  /// Notes an arrival, and returns whether it is a duplicate.
  boolean record(long stream, OfferFrame offer) {
    if (offer.key().isEmpty()) {
      return false;
    }
    boolean duplicate = keys.putIfAbsent(new Key(stream, offer.key()), fingerprint(offer)) != null;
    if (keys.size() > capacity) {
      keys.pollFirstEntry();
    }
    return duplicate;
  }

  private @Nullable Fingerprint find(long stream, OfferFrame offer) {
    return offer.key().isEmpty() ? null : keys.get(new Key(stream, offer.key()));
  }

  private static Fingerprint fingerprint(OfferFrame offer) {
    return Fingerprint.of(offer.specs(), offer.attributes());
  }
}
