package io.tensorrelay.reactive.transfer;

import io.tensorrelay.reactive.wire.Limits;
import java.util.LinkedHashMap;
import java.util.SequencedMap;
import org.jspecify.annotations.Nullable;

/// The keys of the latest puts that arrived from one peer, each with its stream.
final class RetryWindow {
  private record Key(long stream, String key) {}

  private final SequencedMap<Key, Fingerprint> keys = new LinkedHashMap<>();
  private final int capacity;

  RetryWindow(int capacity) {
    this.capacity = capacity;
  }

  boolean hasArrived(Incoming incoming) {
    return find(incoming) != null;
  }

  /// Says how an offer differs from what has arrived under its key, or null if it does not.
  @Nullable String mismatch(Incoming incoming) {
    Fingerprint arrived = find(incoming);
    String difference = arrived == null ? null : arrived.differenceFrom(fingerprint(incoming));
    return difference == null
        ? null
        : "key '" + Limits.printable(incoming.offer.key()) + "' was used for " + difference;
  }

  /// Only the default stream outlives a link.
  void inherit(RetryWindow earlier) {
    keys.putAll(earlier.keys);
    keys.keySet().removeIf(key -> key.stream() != Outbox.DEFAULT_STREAM);
  }

  void record(Incoming incoming) {
    if (!incoming.offer.key().isEmpty()) {
      keys.putIfAbsent(new Key(incoming.stream, incoming.offer.key()), fingerprint(incoming));
      if (keys.size() > capacity) {
        keys.pollFirstEntry();
      }
    }
  }

  private @Nullable Fingerprint find(Incoming incoming) {
    String key = incoming.offer.key();
    return key.isEmpty() ? null : keys.get(new Key(incoming.stream, key));
  }

  private static Fingerprint fingerprint(Incoming incoming) {
    return Fingerprint.of(incoming.offer.specs(), incoming.offer.attributes());
  }
}
