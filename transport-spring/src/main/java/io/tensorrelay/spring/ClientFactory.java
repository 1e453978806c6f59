package io.tensorrelay.spring;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ClientInterceptor;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.spring.TensorRelayProperties.Client;
import java.time.Duration;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.ssl.SslBundles;

/// Makes a client from its properties and the application's beans.
record ClientFactory(
    TensorRelayProperties properties, CallObservations observations, BeanFactory beans) {

  TensorClient create(String name) {
    PropertyPrefix prefix = PropertyPrefix.CLIENTS.child(name);
    ClientBuilder builder = configure(name, prefix);
    TensorClient client = start(builder, prefix);
    beans.getBeanProvider(CallMeters.class).ifAvailable(meters -> meters.bind(client));
    return client;
  }

  private ClientBuilder configure(String name, PropertyPrefix prefix) {
    Client given = requireNonNull(properties.clients().get(name));
    // Meters are tagged with the id, so each client of an application needs its own.
    ClientBuilder builder =
        TensorClient.builder().id(name + "@" + System.getenv().getOrDefault("HOSTNAME", "jvm"));
    given.applyTo(builder, prefix, beans.getBeanProvider(SslBundles.class));
    prefix.apply(
        "addresses", given.addresses(), all -> builder.addresses(all.toArray(String[]::new)));
    observations.observe(name, builder);
    prefix.apply("deadline", given.deadline(), limit -> builder.intercept(within(limit)));
    beans.getBeanProvider(ClientInterceptor.class).orderedStream().forEach(builder::intercept);
    beans
        .getBeanProvider(ClientCustomizer.class)
        .orderedStream()
        .forEach(customizer -> customizer.customize(name, builder));
    return builder;
  }

  private static ClientInterceptor within(Duration deadline) {
    if (!deadline.isPositive()) {
      throw new IllegalArgumentException("a deadline must be positive, and is " + deadline);
    }
    return (call, requests) -> call.deadline(deadline).stream(requests);
  }

  private static TensorClient start(ClientBuilder builder, PropertyPrefix prefix) {
    try {
      TensorClient client = builder.build();
      // Starts it, so that a wrong transport or a missing GPU shows now. No server need be up.
      var _ = client.device();
      return client;
    } catch (RuntimeException e) {
      throw new SetupException(prefix.name(), e);
    }
  }
}
