package io.tensorrelay.cli;

import io.tensorrelay.spi.Backend;
import io.tensorrelay.spi.NetworkProvider;
import java.util.List;
import java.util.ServiceLoader;
import java.util.stream.Stream;

/// The transports on the class path. Finding them loads no native library.
final class Installed {
  static final List<String> ON_HOST = List.of("shm", "tcp");

  private Installed() {}

  static List<Backend> backends() {
    return all(Backend.class);
  }

  static List<NetworkProvider> networks() {
    return all(NetworkProvider.class);
  }

  static List<String> needingGpu() {
    return backends().stream().flatMap(backend -> backend.transports().stream()).toList();
  }

  static List<String> transports() {
    return Stream.of(
            ON_HOST.stream(), networks().stream().map(NetworkProvider::name), needingGpu().stream())
        .flatMap(names -> names)
        .toList();
  }

  private static <T> List<T> all(Class<T> service) {
    return ServiceLoader.load(service).stream().map(ServiceLoader.Provider::get).toList();
  }
}
