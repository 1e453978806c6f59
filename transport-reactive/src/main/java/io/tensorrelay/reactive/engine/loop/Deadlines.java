package io.tensorrelay.reactive.engine.loop;

import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Timeouts;
import java.time.Duration;
import java.util.function.Function;
import java.util.function.Supplier;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// Deadlines for work that no [Loop] keeps the time of.
public final class Deadlines {
  private Deadlines() {}

  /// As `timeout`, but a failure goes round that, since it logs an error which races with a cancel.
  public static <T> Function<Mono<T>, Mono<T>> within(
      Duration deadline, Supplier<RelayTimeoutException> late) {
    return source ->
        Mono.defer(() -> {
          Sinks.Empty<T> ending = Sinks.empty();
          return source
              .doOnError(ending::tryEmitError)
              .onErrorComplete()
              .doOnSuccess(_ -> ending.tryEmitEmpty())
              .timeout(Timeouts.capped(deadline), Mono.error(late))
              .switchIfEmpty(ending.asMono());
        });
  }
}
