package io.tensorrelay.launch;

import java.util.Optional;
import java.util.ServiceLoader;
import java.util.function.Supplier;

/// Finds what implements the API.
public final class Engines {
  private Engines() {}

  /// Looks for a provider now. The result throws if there was none, calling it `what`.
  public static <T> Supplier<T> find(Class<T> service, String what) {
    Optional<T> first = ServiceLoader.load(service, service.getClassLoader()).findFirst();
    return () ->
        first.orElseThrow(() ->
            new IllegalStateException(
                "no " + what + " found: add io.tensorrelay:transport-reactive"));
  }
}
