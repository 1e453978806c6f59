package io.tensorrelay.reactive.stream;

import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.Scannable;

/// Knows the sources that hold elements which are already made, and discard none when cancelled.
///
/// Only a request gets those out of `Flux.just`, alone or under `concat`. No other source is asked,
/// since it might make an element, or take one from a queue that the application still wants.
final class Leftovers {
  private static final Set<String> HOLDERS = Set.of("FluxArray", "ScalarSubscription");
  private static final Set<String> CHAINS = Set.of("FluxConcatArray", "FluxConcatIterable");

  private Leftovers() {}

  /// Whether a request would now be served from such a source.
  static boolean areHeldBy(Subscription subscription) {
    Object source = innermost(subscription);
    return source != null && isOneOf(HOLDERS, source);
  }

  /// Also true of a `concat` that has yet to subscribe to its first source.
  static boolean mayBeHeldBy(Subscription subscription) {
    return innermost(subscription) == null || areHeldBy(subscription);
  }

  private static @Nullable Object innermost(Subscription subscription) {
    Object current = subscription;
    while (current != null && isOneOf(CHAINS, current)) {
      current = Scannable.from(current).scanUnsafe(Scannable.Attr.PARENT);
    }
    return current;
  }

  private static boolean isOneOf(Set<String> names, Object subscription) {
    Class<?> type = subscription.getClass();
    Class<?> outer = type.getEnclosingClass();
    return type.getPackageName().equals("reactor.core.publisher")
        && (names.contains(type.getSimpleName())
            || (outer != null && names.contains(outer.getSimpleName())));
  }
}
