package io.tensorrelay.reactive.service.client;

import io.tensorrelay.service.TensorClient;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Keeps turning a client's addresses into those of its servers.
public final class Resolver {
  private static final Logger LOG = Loggers.getLogger(TensorClient.class);
  private static final Duration PERIOD = Duration.ofSeconds(5);
  private static final Duration PERIOD_WHILE_UNKNOWN = Duration.ofSeconds(1);

  /// The servers, and the names that stand for none.
  public record Resolved(List<InetSocketAddress> servers, List<InetSocketAddress> unknown) {}

  private final Function<InetSocketAddress, Mono<List<InetSocketAddress>>> lookUp;

  /// The last answer for each name, which stands while the name cannot be resolved.
  private final Map<InetSocketAddress, List<InetSocketAddress>> known = new ConcurrentHashMap<>();

  private Resolver(Function<InetSocketAddress, Mono<List<InetSocketAddress>>> lookUp) {
    this.lookUp = lookUp;
  }

  public static Flux<Resolved> follow(
      Flux<List<InetSocketAddress>> pools,
      Function<InetSocketAddress, Mono<List<InetSocketAddress>>> lookUp) {
    Resolver resolver = new Resolver(lookUp);
    return pools
        .doOnError(
            e -> LOG.warn("The publisher of addresses has failed, so its last list stays", e))
        .onErrorComplete()
        .switchMap(resolver::follow);
  }

  private Flux<Resolved> follow(List<InetSocketAddress> names) {
    known.keySet().retainAll(Set.copyOf(names));
    return Flux.fromIterable(names)
        .flatMap(
            name -> lookUp.apply(name).doOnNext(found -> known.put(name, found)).onErrorComplete())
        .then(Mono.fromSupplier(() -> resolved(names)))
        .repeatWhen(rounds ->
            rounds.concatMap(_ ->
                Mono.delay(known.keySet().containsAll(names) ? PERIOD : PERIOD_WHILE_UNKNOWN)));
  }

  private Resolved resolved(List<InetSocketAddress> names) {
    return new Resolved(
        names.stream()
            .flatMap(name -> known.getOrDefault(name, List.of()).stream())
            .distinct()
            .toList(),
        names.stream().filter(name -> !known.containsKey(name)).toList());
  }
}
