package io.tensorrelay.reactive.transfer;

import java.util.LinkedHashSet;

/// The keys of the latest puts that arrived from one peer, each with its stream.
final class RetryWindow {
  private record Key(long stream, String key) {}

  private final LinkedHashSet<Key> keys = new LinkedHashSet<>();
  private final int capacity;

  RetryWindow(int capacity) {
    this.capacity = capacity;
  }

  boolean hasArrived(OfferFrame offer) {
    return !offer.key().isEmpty() && keys.contains(new Key(offer.stream(), offer.key()));
  }

  /// Only the default stream outlives a link.
  void inherit(RetryWindow earlier) {
    earlier.keys.stream().filter(key -> key.stream() == Outbox.DEFAULT_STREAM).forEach(keys::add);
  }

  void record(OfferFrame offer) {
    if (!offer.key().isEmpty()
        && keys.add(new Key(offer.stream(), offer.key()))
        && keys.size() > capacity) {
      keys.removeFirst();
    }
  }
}
