package io.tensorrelay.internal;

import java.time.Duration;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// In a subscriber's context, asks a source for one element before a deadline.
///
/// The source keeps the time, on the thread that emits, so the element and the deadline cannot
/// race.
public record OneWithin(Duration timeout) {
  public static <T> Mono<T> of(Flux<T> source, Duration timeout) {
    if (!timeout.isPositive()) {
      return Mono.error(new IllegalArgumentException("a timeout must be positive, not " + timeout));
    }
    return Mono.fromDirect(
        source.contextWrite(context -> context.put(OneWithin.class, new OneWithin(timeout))));
  }
}
