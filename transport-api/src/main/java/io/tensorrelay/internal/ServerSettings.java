package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.service.Handler;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.tensor.DeviceOrder;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// A [ServerBuilder]'s settings, checked. Of `common`, those about ranks and meeting mean nothing.
public record ServerSettings(
    RelaySettings common,
    InetSocketAddress address,
    Map<String, Served> routes,
    List<ServerInterceptor> interceptors,
    boolean clientCertificates,
    Duration drainTimeout,
    boolean drainOnShutdown) {
  private static @Nullable Function<ServerBuilder, ServerSettings> reader;

  /// A route.
  public record Served(Handler handler, int maxCalls, int queue, @Nullable DeviceOrder order) {}

  /// [ServerBuilder] hands its private method over with this, as it is initialised.
  public static void readWith(Function<ServerBuilder, ServerSettings> settings) {
    reader = settings;
  }

  public static ServerSettings of(ServerBuilder builder) {
    return requireNonNull(reader).apply(builder);
  }
}
