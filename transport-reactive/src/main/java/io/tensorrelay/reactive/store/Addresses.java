package io.tensorrelay.reactive.store;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Looks addresses up, and prints them as a user would type them.
final class Addresses {
  private Addresses() {}

  /// Uses the JDK's resolver, which knows the system's configuration but blocks.
  static Mono<List<InetSocketAddress>> resolve(InetSocketAddress address) {
    return Mono.<List<InetSocketAddress>>create(
            sink -> {
              try {
                sink.success(address.isUnresolved() ? lookUp(address) : List.of(address));
              } catch (UnknownHostException e) {
                // A lookup outlives its cancellation, and nobody is left to hear of its failure.
                sink.success(List.of());
              }
            })
        .subscribeOn(Schedulers.boundedElastic())
        .filter(found -> !found.isEmpty())
        .switchIfEmpty(Mono.error(() -> new UnknownHostException("unknown host")));
  }

  private static List<InetSocketAddress> lookUp(InetSocketAddress address)
      throws UnknownHostException {
    return Arrays.stream(InetAddress.getAllByName(address.getHostString()))
        .map(host -> new InetSocketAddress(host, address.getPort()))
        .toList();
  }

  static String describe(InetSocketAddress address) {
    String host = address.getHostString();
    return (host.contains(":") ? "[" + host + "]" : host) + ":" + address.getPort();
  }

  static String describe(Throwable error) {
    return Objects.requireNonNullElse(error.getMessage(), error.getClass().getSimpleName());
  }
}
