package io.tensorrelay.spring;

import io.tensorrelay.service.TensorClient;
import io.tensorrelay.spring.TensorRelayProperties.Client;
import java.util.Map;
import org.springframework.beans.factory.BeanRegistrar;
import org.springframework.beans.factory.BeanRegistry;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.Environment;

/// Declares a bean for each name under `tensorrelay.clients`. Spring closes them after the servers
/// have drained, so a running handler can still make calls.
final class ClientRegistrar implements BeanRegistrar {
  @Override
  public void register(BeanRegistry registry, Environment environment) {
    Map<String, Client> clients =
        Binder.get(environment)
            .bind(PropertyPrefix.CLIENTS.name(), Bindable.mapOf(String.class, Client.class))
            .orElseGet(Map::of);
    for (String name : clients.keySet()) {
      registry.registerBean(
          name,
          TensorClient.class,
          bean -> bean.supplier(beans -> beans.bean(ClientFactory.class).create(name)));
    }
  }
}
