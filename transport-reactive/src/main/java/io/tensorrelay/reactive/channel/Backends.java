package io.tensorrelay.reactive.channel;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.Backend;
import java.util.List;
import java.util.ServiceLoader;
import org.jspecify.annotations.Nullable;

/// Finds GPU back ends, for relays and groups.
public final class Backends {
  private Backends() {}

  /// The one that the application gave, or else all that `ServiceLoader` finds.
  public static List<Backend> candidates(@Nullable Backend given) {
    return given != null
        ? List.of(given)
        : ServiceLoader.load(Backend.class, Backends.class.getClassLoader()).stream()
            .map(ServiceLoader.Provider::get)
            .toList();
  }

  public static NativeFailureException noneFound() {
    return new NativeFailureException(
        "no GPU back end is on the class path: add io.tensorrelay:transport-nccl");
  }
}
