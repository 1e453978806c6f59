package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelaySettings;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Where ranks publish their addresses: a store that this rank hosts, connects to, or was given.
///
/// A store may outlive a run, so a card may be stale. Its nonce lets the listener say so.
final class Rendezvous {
  /// Where a rank listens, and the nonce of that listener.
  record Card(InetSocketAddress address, String nonce) {}

  private static final Duration TIDY_LIMIT = Duration.ofMillis(500);

  private final RelaySettings settings;
  private final Attempt attempt;
  private @Nullable StoreServer server;
  private @Nullable Store store;
  private @Nullable Card own;

  Rendezvous(RelaySettings settings, Attempt attempt) {
    this.settings = settings;
    this.attempt = attempt;
  }

  /// Reaches the store, and returns the address to listen on. Blocks.
  InetAddress open() throws UnknownHostException {
    RelaySettings.Meeting meeting = settings.meeting();
    if (meeting.hostsStore()) {
      server =
          attempt.await(
              StoreServer.listen(requireNonNull(meeting.address())),
              () -> "the store has not started");
    }
    store = meeting.store() != null ? meeting.store() : connect();
    if (meeting.listenHost() == null) {
      return store.localAddress();
    }
    return InetAddress.getByName(meeting.listenHost());
  }

  /// Publishes this rank's card. Blocks.
  void publish(InetSocketAddress listening, String nonce) {
    InetAddress host =
        listening.getAddress().isAnyLocalAddress()
            ? store().localAddress()
            : listening.getAddress();
    own = new Card(new InetSocketAddress(host, listening.getPort()), nonce);
    var _ = withStore(this::write, () -> "the store does not answer");
  }

  /// Waits for a rank's card. Blocks.
  Card find(int rank) {
    byte[] text =
        withStore(
            () -> store().get(key(rank), attempt.timeout().plusSeconds(1)),
            () -> "rank " + rank + " has not joined");
    List<String> words = List.of(new String(text, StandardCharsets.US_ASCII).split(" ", -1));
    try {
      return new Card(
          new InetSocketAddress(
              InetAddress.ofLiteral(words.get(0)), Integer.parseInt(words.get(1))),
          words.get(2));
    } catch (IllegalArgumentException | IndexOutOfBoundsException e) {
      throw new MismatchException(
          "the store's key " + key(rank) + " does not hold a rank's address");
    }
  }

  /// Lets go of the store. Blocks briefly.
  void close() {
    if (store != null && settings.meeting().store() == null) {
      store.close();
    }
    if (server != null) {
      server.close();
      var _ = server.closed().timeout(TIDY_LIMIT).onErrorComplete().block();
    }
  }

  private Mono<Boolean> write() {
    Card card = requireNonNull(own);
    String host = card.address().getAddress().getHostAddress().replaceFirst("%.*", "");
    String text = host + " " + card.address().getPort() + " " + card.nonce();
    return store()
        .set(key(settings.identity().rank()), text.getBytes(StandardCharsets.US_ASCII))
        .thenReturn(true);
  }

  /// Runs a request, and starts over if the store that it reached was an earlier run's, now
  /// closing.
  private <T> T withStore(Supplier<Mono<T>> request, Supplier<String> waitingFor) {
    for (boolean again = false; ; again = true) {
      try {
        return attempt.await(again ? write().then(Mono.defer(request)) : request.get(), waitingFor);
      } catch (PeerLostException e) {
        if (e.peer() != PeerLostException.STORE
            || settings.meeting().store() != null
            || server != null) {
          throw e;
        }
        store().close();
        store = connect();
      }
    }
  }

  private Store connect() {
    InetSocketAddress address = requireNonNull(settings.meeting().address());
    return attempt.await(
        Store.connect(address, attempt.timeout().plusSeconds(1)),
        () ->
            "no store answers at "
                + address.getHostString()
                + ":"
                + address.getPort()
                + ", so rank 0 may not have started");
  }

  private Store store() {
    return requireNonNull(store);
  }

  private String key(int rank) {
    return "tensorrelay/" + settings.identity().name() + "/" + rank;
  }
}
