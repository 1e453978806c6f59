package io.tensorrelay.spring;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.observation.ObservationRegistry;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;

/// Makes the [ManagedServer] and the clients, with whatever health, meters and observations the
/// application has the libraries for.
@AutoConfiguration
@EnableConfigurationProperties(TensorRelayProperties.class)
@Import({ClientRegistrar.class, HealthConfiguration.class})
public final class TensorRelayAutoConfiguration {
  TensorRelayAutoConfiguration() {}

  @Bean
  CallObservations tensorCallObservations(ObjectProvider<ObservationRegistry> registries) {
    return new CallObservations(registries.getIfUnique(() -> ObservationRegistry.NOOP));
  }

  @Bean
  ClientFactory tensorClientFactory(
      TensorRelayProperties properties, CallObservations observations, BeanFactory beans) {
    return new ClientFactory(properties, observations, beans);
  }

  @Bean
  ManagedServer tensorManagedServer(
      TensorRelayProperties properties,
      CallObservations observations,
      ConfigurableListableBeanFactory beans) {
    return new ManagedServer(new ServerFactory(properties.server(), observations, beans));
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(MeterRegistry.class)
  static final class MeterConfiguration {
    @Bean
    CallMeters tensorCallMeters(ObjectProvider<MeterRegistry> registries) {
      return new CallMeters(registries);
    }
  }
}
