package io.tensorrelay.spring;

import io.tensorrelay.service.ServerBuilder;

/// A bean that changes the server's builder, after the properties and the annotated routes.
@FunctionalInterface
public interface ServerCustomizer {
  void customize(ServerBuilder builder);
}
