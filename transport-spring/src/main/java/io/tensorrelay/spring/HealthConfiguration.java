package io.tensorrelay.spring;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import java.util.HashMap;
import java.util.Map;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.health.contributor.CompositeHealthContributor;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthContributor;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.health.contributor.Status;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/// Actuator's health of the server and of each client.
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(HealthIndicator.class)
@ConditionalOnEnabledHealthIndicator("tensorrelay")
final class HealthConfiguration {
  @Bean
  @ConditionalOnMissingBean(name = "tensorServerHealthIndicator")
  HealthIndicator tensorServerHealthIndicator(ManagedServer server) {
    return () -> healthOf(server);
  }

  @Bean
  @ConditionalOnMissingBean(name = "tensorClientsHealthContributor")
  HealthContributor tensorClientsHealthContributor(ListableBeanFactory beans) {
    Map<String, HealthIndicator> indicators = new HashMap<>();
    beans
        .getBeansOfType(TensorClient.class)
        .forEach((name, client) -> indicators.put(name, () -> healthOf(client)));
    return CompositeHealthContributor.fromMap(indicators);
  }

  private static Health healthOf(ManagedServer managed) {
    TensorServer server = managed.latest();
    if (server == null) {
      // This status leaves the application's own as it is.
      return Health.unknown().withDetail("reason", "no server has started").build();
    }
    return Health.status(managed.isReady() ? Status.UP : Status.OUT_OF_SERVICE)
        .withDetail("id", server.id())
        .withDetail("port", server.address().getPort())
        .build();
  }

  /// Blocks while it dials. One ready server is enough, since calls avoid the others.
  private static Health healthOf(TensorClient client) {
    Health.Builder health = Health.down();
    try {
      for (var server : requireNonNull(client.health().block())) {
        health.withDetail(server.address(), server.isReady() ? "ready" : server.problem());
        if (server.isReady()) {
          health.up();
        }
      }
    } catch (RuntimeException e) {
      health.down(e);
    }
    return health.build();
  }
}
