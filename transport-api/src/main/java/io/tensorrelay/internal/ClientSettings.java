package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ClientCall;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;

/// A [ClientBuilder]'s settings, checked. Of `common`, those about ranks and meeting mean nothing.
///
/// @param addresses unresolved
/// @param routes gives the call of a route that goes through the interceptors to a caller
public record ClientSettings(
    RelaySettings common,
    Flux<List<InetSocketAddress>> addresses,
    BiFunction<CallSettings.Caller, String, ClientCall> routes) {
  private static @Nullable Function<ClientBuilder, ClientSettings> reader;

  /// [ClientBuilder] hands its private method over with this, as it is initialised.
  public static void readWith(Function<ClientBuilder, ClientSettings> settings) {
    reader = settings;
  }

  public static ClientSettings of(ClientBuilder builder) {
    return requireNonNull(reader).apply(builder);
  }
}
