package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// Connects a command's relay.
final class Relays {
  private static final Duration ON_SIGNAL = Duration.ofMillis(500);

  private Relays() {}

  /// Connects. On SIGINT or SIGTERM the relay closes, which tells its peer and frees its memory.
  static Relay connect(RelayBuilder builder) {
    Relay relay = await(builder.connect());
    Runnable close = () -> relay.closeGracefully(ON_SIGNAL).take(ON_SIGNAL.multipliedBy(4)).block();
    Runtime.getRuntime().addShutdownHook(new Thread(close, "tensor-relay-exit"));
    return relay;
  }

  /// Blocks for a relay or a store, whose refusal of a setting is bad input.
  static <T> T await(Mono<T> starting) {
    return requireNonNull(
        starting.onErrorMap(IllegalArgumentException.class, BadInputException::new).block());
  }
}
