package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.LoopThread;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Memories;
import io.tensorrelay.reactive.net.Addresses;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.net.Sockets;
import io.tensorrelay.reactive.relay.Callbacks;
import io.tensorrelay.reactive.relay.Edges;
import io.tensorrelay.reactive.relay.ReactiveRelay;
import io.tensorrelay.reactive.transfer.Host;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.netty.DisposableServer;

/// Builds one relay from its settings, step by step on a thread of its own.
public final class Connector {
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);
  // Covers a card that was overwritten, and a store whose host restarts meanwhile.
  private static final Duration REREAD_DELAY = Duration.ofMillis(500);

  private final RelaySettings settings;
  private final Attempt attempt;
  private final boolean fixed;
  private final Rendezvous rendezvous;
  private final Workers workers = new Workers(Workers.THREADS);
  private volatile @Nullable Linker linker;
  private volatile @Nullable DisposableServer listening;
  private InetAddress address = InetAddress.getLoopbackAddress();
  private String hostName = address.getHostAddress();

  /// A relay whose ranks are fixed, an address that they reach when this one listens there, and
  /// what they call its host.
  public record Members(ReactiveRelay relay, InetAddress address, String host) {}

  private Connector(RelaySettings settings, Attempt attempt, boolean fixed) {
    this.settings = settings;
    this.attempt = attempt;
    this.fixed = fixed;
    this.rendezvous = new Rendezvous(settings);
  }

  static Mono<Relay> connect(RelaySettings settings) {
    return Attempt.run(
        settings.identity().rank(),
        settings.timing().connect(),
        attempt -> new Connector(settings, attempt, false).connect(),
        relay -> relay.closeGracefully(Duration.ZERO).subscribe());
  }

  /// Builds a relay that links to each rank once: none can rejoin it. Blocks.
  public static Members connectFixed(RelaySettings settings, Attempt attempt) {
    Connector connector = new Connector(settings, attempt, true);
    return new Members(connector.connect(), connector.address, connector.hostName);
  }

  private ReactiveRelay connect() {
    RelaySettings.Placement placement = settings.placement();
    Hardware hardware = Hardware.open(settings);
    SharedMemory shared = SharedMemory.open(placement);
    Memories memories;
    try {
      memories =
          new Memories(
              shared.allocator(placement.transport(), hardware.gpu()),
              hardware.gpu(),
              placement.poolCacheBytes(),
              workers);
    } catch (RuntimeException e) {
      shared.close();
      throw e;
    }
    LoopThread thread =
        new LoopThread("tensor-relay-" + settings.identity().engineId(), settings.idle());
    Scheduler callbacks = settings.callbacks();
    Host host =
        Host.of(
            thread.loop(),
            workers,
            memories,
            callbacks == null ? settings : settings.withCallbacks(new Callbacks(callbacks)),
            hardware.device());
    ReactiveRelay relay =
        new ReactiveRelay(host, true, thread.finish().then(free(shared, memories::close)));
    relay.lingerAfter(free(shared, memories::closePools).doFirst(thread::rest));
    Linker links = new Linker(host, hardware, shared, relay);
    linker = links;
    thread.start();
    try {
      Sockets sockets = new Sockets(thread, settings.access().tls());
      if (settings.identity().worldSize() > 1) {
        meetPeers(host.loop(), sockets, links);
      }
      linkToSelf(host.loop(), sockets, links);
      return relay;
    } catch (RuntimeException | LinkageError e) {
      relay.closeGracefully(Duration.ZERO).block();
      throw e;
    }
  }

  private void meetPeers(Loop loop, Sockets sockets, Linker links) {
    Site site = new Site(settings, attempt);
    InetAddress towardsStore = rendezvous.open(attempt);
    InetSocketAddress bound = site.toBind(towardsStore);
    AtomicReference<Consumer<SocketPipe>> onAccept = new AtomicReference<>(SocketPipe::close);
    var listener =
        attempt.await(
            sockets
                .listen(bound, socket -> onAccept.get().accept(socket))
                .onErrorMap(e ->
                    new RejectedException(
                        "cannot listen on "
                            + Addresses.describe(bound)
                            + ": "
                            + Addresses.describe(e),
                        false,
                        e)),
            () -> "the listener has not started");
    listening = listener;
    Card card = Site.newCard(bound.getAddress(), listener.port(), towardsStore);
    address = card.besideStore() ? bound.getAddress() : card.address().getAddress();
    hostName = site.hostOf(card);
    Matchmaker matchmaker =
        new Matchmaker(
            settings,
            loop,
            peer -> sockets.dial(site.route(peer)),
            new Handshake(settings, card),
            links,
            attempt);
    onAccept.set(matchmaker::onAccept);

    Consumer<Map<Integer, Card>> onCards = cards -> loop.execute(() -> matchmaker.onCards(cards));
    Disposable reading =
        rendezvous
            .enter(card, matchmaker::holderOf)
            .thenMany(
                rendezvous
                    .exchange(card, matchmaker::holderOf, matchmaker::unmet)
                    .repeatWhen(rounds -> rounds.delayElements(REREAD_DELAY)))
            .subscribe(onCards, attempt::fail);
    try {
      var _ =
          attempt.await(
              matchmaker.allMet().thenReturn(true),
              () -> matchmaker.describeMissing() + site.obstacle());
    } finally {
      reading.dispose();
    }
    if (fixed) {
      loop.execute(matchmaker::seal);
    } else {
      rendezvous.keepPublished(card, matchmaker::holderOf, matchmaker::others, onCards);
    }
  }

  private void linkToSelf(Loop loop, Sockets sockets, Linker links) {
    Hello own =
        Hello.of(
            settings,
            new Card(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), "", false));
    Edges edges = own.edgesWith(own);
    if (edges.any()) {
      var _ =
          attempt.await(
              sockets
                  .loopback()
                  .flatMap(socket ->
                      links.link(new Greeting(new Conversation(loop, socket), own, own, edges))),
              () -> "its link to itself is not ready");
    }
  }

  /// On subscription, gives up the ports and the files, and runs `freeMemory`. Safe to repeat.
  private Mono<Void> free(SharedMemory shared, Runnable freeMemory) {
    Runnable work =
        () -> {
          requireNonNull(linker).close();
          DisposableServer listener = listening;
          if (listener != null && listener.channel().isOpen()) {
            listener.dispose();
          }
          rendezvous.close();
          shared.close();
          workers.execute(freeMemory);
          workers.awaitIdle(FREE_LIMIT);
        };
    return Mono.create(sink ->
        Workers.THREADS.execute(() -> {
          Loop.guarded(work);
          sink.success();
        }));
  }
}
