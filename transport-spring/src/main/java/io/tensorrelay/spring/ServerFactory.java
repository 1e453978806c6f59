package io.tensorrelay.spring;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.spring.TensorRelayProperties.Limits;
import io.tensorrelay.spring.TensorRelayProperties.Server;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.ssl.SslBundles;

/// Makes the server from its properties and the application's beans.
record ServerFactory(
    Server given, CallObservations observations, ConfigurableListableBeanFactory beans) {
  private static final PropertyPrefix PREFIX = PropertyPrefix.SERVER;
  private static final String DEFAULT_ADDRESS = "127.0.0.1:7700";

  /// A server that listens and is not ready, or null if the application has nothing to serve.
  @Nullable TensorServer bind() {
    if (!given.enabled()) {
      return null;
    }
    Map<String, RouteMethod> routes = RouteScanner.scan(beans);
    List<ServerCustomizer> customizers =
        beans.getBeanProvider(ServerCustomizer.class).orderedStream().toList();
    ServerBuilder builder = configure();
    addRoutes(builder, routes);
    if (routes.isEmpty() && customizers.isEmpty()) {
      if (given.listenOn() != null) {
        throw new SetupException(
            PREFIX.child("listen-on").name(),
            "it is set, but no bean has a @TensorRoute method or is a ServerCustomizer");
      }
      return null;
    }
    observations.observe(builder);
    beans.getBeanProvider(ServerInterceptor.class).orderedStream().forEach(builder::intercept);
    customizers.forEach(customizer -> customizer.customize(builder));
    TensorServer server = listen(builder);
    beans.getBeanProvider(CallMeters.class).ifAvailable(meters -> meters.bind(server));
    return server;
  }

  private ServerBuilder configure() {
    // Spring's own shutdown drains it, in order with the other beans.
    ServerBuilder builder = TensorServer.builder().drainOnShutdown(false);
    given.applyTo(builder, PREFIX, beans.getBeanProvider(SslBundles.class));
    PREFIX.apply(
        "listen-on", requireNonNullElse(given.listenOn(), DEFAULT_ADDRESS), builder::listenOn);
    PREFIX.apply("trusted-network", given.trustedNetwork(), builder::trustedNetwork);
    PREFIX.apply(
        "require-client-certificates",
        given.requireClientCertificates(),
        builder::requireClientCertificates);
    PREFIX.apply("drain-timeout", given.drainTimeout(), builder::drainTimeout);
    return builder;
  }

  private void addRoutes(ServerBuilder builder, Map<String, RouteMethod> routes) {
    PropertyPrefix prefix = PREFIX.child("routes");
    for (String name : given.routes().keySet()) {
      if (!routes.containsKey(name)) {
        throw new SetupException(
            prefix.child(name).name(), "the routes with @TensorRoute are " + routes.keySet());
      }
    }
    routes.forEach((name, method) ->
        prefix.apply(
            name,
            given.routes().getOrDefault(name, Limits.DEFAULT),
            limits -> builder.route(name, method.toRoute(limits, observations))));
  }

  private static TensorServer listen(ServerBuilder builder) {
    try {
      return requireNonNull(builder.bind().block());
    } catch (RuntimeException e) {
      throw new SetupException(PREFIX.name(), e);
    }
  }
}
