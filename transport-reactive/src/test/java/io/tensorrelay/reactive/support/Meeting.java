package io.tensorrelay.reactive.support;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import reactor.core.publisher.Flux;

/// A store on loopback, and the relays that a test connects through it. Closing closes them all.
public final class Meeting implements AutoCloseable {
  public static final Duration LIMIT = Duration.ofSeconds(30);

  private final StoreServer server =
      StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0)).block(LIMIT);
  private final List<CompletableFuture<Relay>> relays = new ArrayList<>();

  public RelayBuilder builder(int rank, int worldSize) {
    return Pair.builder(server, rank, worldSize);
  }

  /// Starts connecting.
  public CompletableFuture<Relay> start(RelayBuilder builder) {
    relays.add(builder.connect().toFuture());
    return relays.getLast();
  }

  public Relay connect(RelayBuilder builder) {
    return start(builder).join();
  }

  /// The words of a rank's card in the store, once it is there: host, port and nonce.
  public List<String> card(int rank) {
    try (Store store = Store.connect(server.address(), LIMIT).block(LIMIT)) {
      return List.of(
          new String(
                  store.get("tensorrelay/default/" + rank, LIMIT).block(LIMIT),
                  StandardCharsets.US_ASCII)
              .split(" "));
    }
  }

  /// Makes ranks that start later reach `rank` through a proxy, on their first connection.
  public Proxy divert(int rank) throws IOException {
    List<String> card = card(rank);
    Proxy proxy = new Proxy(0, Integer.parseInt(card.get(1)));
    setCard(rank, card.get(0) + " " + proxy.port() + " " + card.get(2));
    return proxy;
  }

  public void setCard(int rank, String card) {
    try (Store store = Store.connect(server.address(), LIMIT).block(LIMIT)) {
      store
          .set("tensorrelay/default/" + rank, card.getBytes(StandardCharsets.US_ASCII))
          .block(LIMIT);
    }
  }

  /// A loopback port that was free a moment ago.
  public static int freePort() throws IOException {
    try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return probe.getLocalPort();
    }
  }

  /// Checks that a tensor gets from one relay to another.
  public static Completion deliver(Relay from, Relay to, int bytes) {
    CompletableFuture<Integer> arrived =
        to.receive(from.rank()).next().map(Numbered::take).toFuture();
    try (Tensor tensor = Numbered.tensor(from, 42, bytes, Device.cpu())) {
      Completion completion =
          from.put(to.rank(), tensor)
              .retryWhen(
                  RelayRetry.safe(200, Duration.ofMillis(5)).maxBackoff(Duration.ofMillis(50)))
              .block(LIMIT);
      assertThat(arrived.join()).isEqualTo(42);
      return completion;
    }
  }

  @Override
  public void close() {
    relays.forEach(relay -> relay.cancel(true));
    Flux.fromIterable(relays)
        .filter(relay -> !relay.isCompletedExceptionally())
        .flatMap(relay -> relay.join().closeGracefully(Duration.ZERO))
        .blockLast(LIMIT);
    server.close();
  }
}
