package io.tensorrelay.reactive.metrics;

import static java.util.Objects.requireNonNull;

import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;

/// The meters of one relay, server or client, under tags that no other has. Thread-safe.
final class MeterSet {
  /// The tags that are in use in each registry, which merges meters whose tags are equal.
  private static final Map<MeterRegistry, Set<Tags>> TAKEN = new WeakHashMap<>();

  private final MeterRegistry registry;
  private final Tags tags;
  private final Set<Meter> registered = ConcurrentHashMap.newKeySet();
  private volatile boolean closed;

  /// Its tags are `more`, and `kind` with `name`, to which a number is added if that is in use.
  MeterSet(MeterRegistry registry, String kind, String name, Tags more) {
    this.registry = registry;
    this.tags = take(registry, kind, name, more);
  }

  private static synchronized Tags take(
      MeterRegistry registry, String kind, String name, Tags more) {
    Set<Tags> taken = TAKEN.computeIfAbsent(registry, _ -> new HashSet<>());
    for (int n = 1; ; n++) {
      Tags tags = more.and(kind, n == 1 ? name : name + "-" + n);
      if (taken.add(tags)) {
        return tags;
      }
    }
  }

  private static synchronized void giveBack(MeterRegistry registry, Tags tags) {
    requireNonNull(TAKEN.get(registry)).remove(tags);
  }

  Tags tags() {
    return tags;
  }

  <M extends Meter> M keep(M meter) {
    registered.add(meter);
    // The loop may be making a meter while another thread closes this.
    if (closed) {
      registry.remove(meter);
    }
    return meter;
  }

  /// Removes the meters. Safe to repeat.
  synchronized void close() {
    if (!closed) {
      closed = true;
      registered.forEach(registry::remove);
      giveBack(registry, tags);
    }
  }
}
