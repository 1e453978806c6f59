package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.internal.ClientSettings;
import io.tensorrelay.internal.Implementation;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.launch.Checks;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.util.Loggers;

/// Settings for a [TensorClient].
public final class ClientBuilder extends ServiceBuilder<ClientBuilder> {
  static {
    ClientSettings.readWith(ClientBuilder::settings);
  }

  private final List<ClientInterceptor> interceptors = new ArrayList<>();
  private @Nullable Flux<List<InetSocketAddress>> addresses;

  ClientBuilder() {}

  @Override
  ClientBuilder self() {
    return this;
  }

  /// Each is `HOST:PORT` or `[IPV6]:PORT`, or several of those with commas between. A name stands
  /// for all its addresses, and is resolved again every 5 s.
  ///
  /// While a lookup fails, the last answer stands. A server is dialled on first use, and again
  /// after 20 ms to 2 s whenever there is no link. The first calls wait up to 500 ms after the
  /// first link for the others.
  public ClientBuilder addresses(String... addresses) {
    List<InetSocketAddress> parsed = parse(List.of(addresses));
    if (parsed.isEmpty()) {
      throw new IllegalArgumentException("a client needs an address");
    }
    this.addresses = Flux.just(parsed);
    return this;
  }

  /// Follows a pool that changes. Each element lists all its servers, and calls to one that has
  /// left run to their end. It is subscribed to on first use. A malformed element is logged and
  /// skipped, and after its end or its error the last list stays.
  public ClientBuilder addresses(Publisher<? extends Collection<String>> pools) {
    this.addresses =
        Flux.from(pools)
            .handle((pool, sink) -> {
              try {
                sink.next(parse(pool));
              } catch (IllegalArgumentException e) {
                Loggers.getLogger(TensorClient.class)
                    .warn("Keeping the servers as they were: {}", e.getMessage());
              }
            });
    return this;
  }

  /// Adds an interceptor, inside those added before.
  public ClientBuilder intercept(ClientInterceptor interceptor) {
    interceptors.add(requireNonNull(interceptor));
    return this;
  }

  /// Makes a client, which does nothing until it is used. The caller closes it.
  public TensorClient build() {
    if (addresses == null) {
      throw new IllegalArgumentException("a client needs addresses(...)");
    }
    return Implementation.get().client(settings());
  }

  private ClientSettings settings() {
    List<ClientInterceptor> chain = List.copyOf(interceptors);
    return new ClientSettings(
        RelaySettings.of(engine),
        requireNonNullElse(addresses, Flux.empty()),
        (caller, route) ->
            new ClientCall(
                caller,
                chain,
                CallSettings.of(Checks.label("a route's name", route, MAX_ROUTE_CHARS))));
  }

  private static List<InetSocketAddress> parse(Collection<String> texts) {
    return texts.stream()
        .flatMap(text -> Stream.of(text.split(",", -1)))
        .map(String::strip)
        .filter(text -> !text.isEmpty())
        .map(ClientBuilder::parseOne)
        .distinct()
        .toList();
  }

  private static InetSocketAddress parseOne(String text) {
    InetSocketAddress address = Checks.hostAndPort("a server's address", text);
    if (address.getPort() == 0) {
      throw new IllegalArgumentException(
          "a server's address needs a port, and '" + text + "' has none");
    }
    return address;
  }
}
