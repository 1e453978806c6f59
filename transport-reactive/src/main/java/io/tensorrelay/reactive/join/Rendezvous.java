package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;
import reactor.util.retry.Retry;

/// Where ranks find each other's cards: a store that this rank hosts, connects to, or was given.
///
/// Each rank publishes its card and then reads the others', so of any two, one sees the other. A
/// store may outlive a run, so a card may be stale. Links do not depend on the store.
final class Rendezvous {
  private static final Logger LOG = Loggers.getLogger(Rendezvous.class);
  private static final Duration TIDY_LIMIT = Duration.ofMillis(500);

  private static final Duration RECONNECT = Duration.ofSeconds(10);

  private final RelaySettings settings;
  private final Disposable.Swap keeper = Disposables.swap();
  private final Disposable.Swap ownStore = Disposables.swap();
  private @Nullable StoreServer server;
  private volatile @Nullable Store store;

  Rendezvous(RelaySettings settings) {
    this.settings = settings;
  }

  /// Reaches the store, and returns this host's address on the way there. Blocks.
  InetAddress open(Attempt attempt) {
    RelaySettings.Meeting meeting = settings.meeting();
    if (meeting.hostsStore()) {
      server = attempt.await(StoreServer.listen(address()), () -> "the store has not started");
    }
    Store reached =
        meeting.store() != null
            ? meeting.store()
            : attempt.await(
                connect(attempt.timeout().plusSeconds(1)),
                () ->
                    "no store answers at "
                        + address().getHostString()
                        + ":"
                        + address().getPort()
                        + (meeting.hostsStore() ? "" : ", so rank 0 may not have started"));
    store = reached;
    return reached.localAddress();
  }

  /// Publishes `own`, and emits the cards of those `ranks` that have one.
  ///
  /// A store that is lost is connected to again, since its host may have restarted.
  Mono<Map<Integer, Card>> exchange(Card own, Supplier<List<Integer>> ranks) {
    Mono<Map<Integer, Card>> once =
        Mono.defer(() -> {
          Store current = requireNonNull(store);
          return current
              .set(key(settings.identity().rank()), own.text().getBytes(StandardCharsets.US_ASCII))
              .thenMany(Flux.fromIterable(ranks.get()).concatMap(rank -> read(current, rank)))
              .collectMap(Map.Entry::getKey, Map.Entry::getValue);
        });
    return !canReconnect()
        ? once
        : once.retryWhen(
            Retry.indefinitely()
                .filter(Rendezvous::isStoreFailure)
                .doBeforeRetryAsync(_ -> connect(RECONNECT).retry().then()));
  }

  /// Runs [#exchange] again whenever the store has been replaced, so that its host can rejoin.
  void keepPublished(
      Card own, Supplier<List<Integer>> ranks, Consumer<Map<Integer, Card>> onCards) {
    if (canReconnect()) {
      keeper.update(
          Mono.defer(this::watch)
              .flatMap(intact ->
                  intact ? Mono.empty() : Mono.delay(TIDY_LIMIT).then(exchange(own, ranks)))
              .repeat()
              .subscribe(onCards, error -> LOG.debug("No longer watching the store", error)));
    }
  }

  /// Lets go of the store. Blocks briefly.
  void close() {
    keeper.dispose();
    ownStore.dispose();
    if (server != null) {
      server.close();
      var _ = server.closed().timeout(TIDY_LIMIT).onErrorComplete().block();
    }
  }

  /// Waits a while, and emits whether the store is still there with this rank's card.
  private Mono<Boolean> watch() {
    Store current = requireNonNull(store);
    // Nobody sets this key. A closed store ends the wait, and a vanished one fails the check.
    return current
        .await(List.of(key(-1)), settings.timing().peer())
        .onErrorComplete(RelayTimeoutException.class)
        .then(current.check(List.of(key(settings.identity().rank()))))
        .onErrorReturn(Rendezvous::isStoreFailure, false);
  }

  private Mono<Map.Entry<Integer, Card>> read(Store from, int rank) {
    return from.check(List.of(key(rank)))
        .filter(present -> present)
        .flatMap(_ -> from.get(key(rank), RECONNECT))
        .map(text -> Map.entry(rank, Card.parse(new String(text, StandardCharsets.US_ASCII))))
        .onErrorComplete(ProtocolException.class);
  }

  private Mono<Store> connect(Duration timeout) {
    return Store.connect(address(), timeout)
        .doOnNext(connected -> {
          store = connected;
          ownStore.update(connected::close);
        });
  }

  private boolean canReconnect() {
    return settings.meeting().address() != null && server == null;
  }

  private static boolean isStoreFailure(Throwable error) {
    return error instanceof PeerLostException || error instanceof RelayTimeoutException;
  }

  private InetSocketAddress address() {
    return requireNonNull(settings.meeting().address());
  }

  private String key(int rank) {
    return "tensorrelay/" + settings.identity().name() + "/" + rank;
  }
}
