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

  boolean hasArrived(Incoming incoming) {
    return !incoming.offer.key().isEmpty()
        && keys.contains(new Key(incoming.stream, incoming.offer.key()));
  }

  /// Only the default stream outlives a link.
  void inherit(RetryWindow earlier) {
    earlier.keys.stream().filter(key -> key.stream() == Outbox.DEFAULT_STREAM).forEach(keys::add);
  }

  void record(Incoming incoming) {
    if (!incoming.offer.key().isEmpty()
        && keys.add(new Key(incoming.stream, incoming.offer.key()))
        && keys.size() > capacity) {
      keys.removeFirst();
    }
  }
}
