package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.Implementation;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.launch.Checks;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import reactor.core.publisher.Mono;

/// Settings for a [TensorServer].
public final class ServerBuilder extends ServiceBuilder<ServerBuilder> {
  static {
    ServerSettings.readWith(ServerBuilder::settings);
  }

  private final Map<String, ServerSettings.Served> routes = new HashMap<>();
  private final List<ServerInterceptor> interceptors = new ArrayList<>();
  private InetSocketAddress address = InetSocketAddress.createUnresolved("127.0.0.1", 0);
  private boolean clientCertificates;
  private Duration drainTimeout = Duration.ofSeconds(25);
  private boolean drainOnShutdown = true;

  ServerBuilder() {}

  @Override
  ServerBuilder self() {
    return this;
  }

  /// `HOST:PORT` or `[IPV6]:PORT`. By default, a free port on loopback. Off loopback it needs a
  /// [#secret], [#tls] or a [#trustedNetwork].
  public ServerBuilder listenOn(String address) {
    this.address = Checks.hostAndPort("listenOn", address);
    return this;
  }

  /// Adds a route with default limits.
  public ServerBuilder route(String name, Handler handler) {
    return route(name, Route.of(handler));
  }

  public ServerBuilder route(String name, Route route) {
    if (routes.putIfAbsent(Checks.label("a route's name", name, MAX_ROUTE_CHARS), route.settings)
        != null) {
      throw new IllegalArgumentException("there is already a route '" + name + "'");
    }
    return this;
  }

  /// Adds an interceptor, inside those added before.
  public ServerBuilder intercept(ServerInterceptor interceptor) {
    interceptors.add(requireNonNull(interceptor));
    return this;
  }

  /// Declares that whoever can reach this host may call.
  public ServerBuilder trustedNetwork(boolean trusted) {
    engine.trustedNetwork(trusted);
    return this;
  }

  /// Admits only clients with a certificate that the context of [#tls] trusts.
  public ServerBuilder requireClientCertificates(boolean required) {
    this.clientCertificates = required;
    return this;
  }

  /// How long `close()` and the JVM's shutdown let calls finish, 25 s by default.
  public ServerBuilder drainTimeout(Duration timeout) {
    this.drainTimeout = Checks.cappedTimeout("drainTimeout", timeout);
    return this;
  }

  /// Whether the JVM's shutdown, as on SIGTERM, drains the server. By default it does.
  public ServerBuilder drainOnShutdown(boolean drains) {
    this.drainOnShutdown = drains;
    return this;
  }

  /// On subscription, listens. The server is not ready until [TensorServer#setReady] says so. The
  /// settings are read by this call. It signals on a thread that may block, and the subscriber
  /// closes the server.
  public Mono<TensorServer> bind() {
    return listen(false);
  }

  /// As [#bind()], for an application that is ready now.
  public Mono<TensorServer> start() {
    return listen(true);
  }

  private Mono<TensorServer> listen(boolean ready) {
    ServerSettings settings;
    try {
      settings = settings();
    } catch (IllegalArgumentException e) {
      return Mono.error(e);
    }
    return Mono.defer(() -> Implementation.get().listen(settings, ready));
  }

  private ServerSettings settings() {
    RelaySettings common = RelaySettings.of(engine);
    if (clientCertificates && common.access().tls() == null) {
      throw new IllegalArgumentException("requireClientCertificates needs tls");
    }
    return new ServerSettings(
        common,
        address,
        Map.copyOf(routes),
        List.copyOf(interceptors),
        clientCertificates,
        drainTimeout,
        drainOnShutdown);
  }
}
