package io.tensorrelay.reactive.ranks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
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
///
/// A rank with a run's id has a key under that id too, which the others of its run read first.
///
/// A rank sets its key again if the store restarts or the card is replaced. If its key holds
/// another card, it dials that card first, and hangs up after the answer. If that is a HELLO with
/// its own rank, it leaves the key alone, and a rank that is just starting fails.
final class Rendezvous {
  private static final Logger LOG = Loggers.getLogger(Rendezvous.class);
  private static final Duration TIDY_LIMIT = Duration.ofMillis(500);

  private static final Duration RECONNECT = Duration.ofSeconds(10);

  private final RelaySettings settings;
  private final Disposable.Swap keeper = Disposables.swap();
  private final Disposable.Swap ownStore = Disposables.swap();
  private @Nullable StoreServer server;
  private volatile @Nullable Store store;
  private volatile Runnable onStoreLost = () -> {};

  /// Asks who listens where a card says.
  interface Probe {
    /// Emits the engine id of that start of this rank, if it still takes peers.
    Mono<String> holderOf(Card card);
  }

  Rendezvous(RelaySettings settings) {
    this.settings = settings;
  }

  /// Reaches the store, and returns this host's address on the way there. Blocks.
  InetAddress open(Attempt attempt) {
    RelaySettings.Meeting meeting = settings.meeting();
    if (meeting.hostsStore()) {
      server =
          attempt.await(
              StoreServer.listen(address(), settings.access().allowsOtherHosts()),
              () -> "the store has not started");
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

  /// Publishes `own` for the first time, and fails if a live process has this rank.
  Mono<Void> enter(Listing own, Probe probe) {
    RelaySettings.Identity self = settings.identity();
    return inStore(current -> publish(current, own, probe))
        .flatMap(holder ->
            Mono.error(
                new MismatchException(
                    "rank %d is taken twice, by '%s' and '%s'"
                        .formatted(self.rank(), holder, self.engineId()))));
  }

  /// Puts `own` back if it has gone, and emits the cards of those `ranks` that have one.
  Mono<Map<Integer, Listing>> exchange(Listing own, Probe probe, Supplier<List<Integer>> ranks) {
    return inStore(current ->
        publish(current, own, probe)
            .thenMany(Flux.fromIterable(ranks.get()))
            .concatMap(rank -> read(current, rank).map(card -> Map.entry(rank, card)))
            .collectMap(Map.Entry::getKey, Map.Entry::getValue));
  }

  /// Runs [#exchange] again whenever the store has been replaced, so that its host can rejoin, or
  /// this rank's card has.
  void keepPublished(
      Listing own,
      Probe probe,
      Supplier<List<Integer>> ranks,
      Consumer<Map<Integer, Listing>> onCards) {
    if (canReconnect()) {
      keeper.update(
          Mono.defer(() -> watch(own.card()))
              .flatMap(intact ->
                  intact ? Mono.empty() : Mono.delay(TIDY_LIMIT).then(exchange(own, probe, ranks)))
              .repeat()
              .subscribe(onCards, error -> LOG.debug("No longer watching the store", error)));
    }
  }

  /// Sets what runs, on any thread, when a request finds the store gone.
  void onStoreLost(Runnable action) {
    onStoreLost = action;
  }

  /// A store that is lost is connected to again, since its host may have restarted.
  private <T> Mono<T> inStore(Function<Store, Mono<T>> requests) {
    Mono<T> once = Mono.defer(() -> requests.apply(requireNonNull(store)));
    return !canReconnect()
        ? once
        : once.retryWhen(
            Retry.indefinitely()
                .filter(Rendezvous::isStoreFailure)
                .doBeforeRetry(_ -> onStoreLost.run())
                .doBeforeRetryAsync(_ -> connect(RECONNECT).retry().then()));
  }

  /// Never replaces the card of a live process, which later ranks need, and emits its name instead.
  private Mono<String> publish(Store in, Listing own, Probe probe) {
    int rank = settings.identity().rank();
    byte[] text = own.text().getBytes(StandardCharsets.US_ASCII);
    Mono<String> set =
        Flux.fromIterable(keys(rank)).concatMap(key -> in.set(key, text)).then(Mono.empty());
    return read(in, rank)
        .map(found ->
            found.card().nonce().equals(own.card().nonce())
                ? Mono.<String>empty()
                : probe.holderOf(found.card()).switchIfEmpty(set))
        .defaultIfEmpty(set)
        .flatMap(step -> step);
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
  private Mono<Boolean> watch(Card own) {
    Store current = requireNonNull(store);
    // Nobody sets this key. A closed store ends the wait, and a vanished one fails the check.
    return current
        .await(List.of(key(-1)), settings.timing().peer())
        .onErrorComplete(RelayTimeoutException.class)
        .then(read(current, settings.identity().rank()))
        .map(found -> found.card().nonce().equals(own.nonce()))
        .defaultIfEmpty(false)
        .onErrorReturn(Rendezvous::isStoreFailure, false);
  }

  private Mono<Listing> read(Store from, int rank) {
    List<String> keys = keys(rank);
    return Flux.fromIterable(keys)
        .concatMap(key -> from.check(List.of(key)).filter(present -> present).map(_ -> key))
        .next()
        .flatMap(key ->
            from.get(key, RECONNECT)
                .map(text -> Listing.parse(new String(text, StandardCharsets.US_ASCII)))
                // Only a call can tell whether one outside this run's keys belongs to it.
                .map(
                    found -> key.equals(keys.getFirst()) ? found : new Listing(found.card(), null)))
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
    return settings.meeting().address() != null;
  }

  private static boolean isStoreFailure(Throwable error) {
    return error instanceof PeerLostException || error instanceof RelayTimeoutException;
  }

  private InetSocketAddress address() {
    return requireNonNull(settings.meeting().address());
  }

  private List<String> keys(int rank) {
    String run = settings.meeting().runId();
    return run.isEmpty() ? List.of(key(rank)) : List.of(key(rank) + "/" + run, key(rank));
  }

  private String key(int rank) {
    return "tensorrelay/" + settings.identity().name() + "/" + rank;
  }
}
