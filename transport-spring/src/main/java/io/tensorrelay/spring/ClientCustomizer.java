package io.tensorrelay.spring;

import io.tensorrelay.service.ClientBuilder;

/// A bean that changes the builder of each client under `tensorrelay.clients`, after its
/// properties.
@FunctionalInterface
public interface ClientCustomizer {
  void customize(String name, ClientBuilder builder);
}
