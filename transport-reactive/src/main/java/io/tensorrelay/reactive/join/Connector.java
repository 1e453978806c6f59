package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.LoopThread;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Memories;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.net.Sockets;
import io.tensorrelay.reactive.relay.Callbacks;
import io.tensorrelay.reactive.relay.Edges;
import io.tensorrelay.reactive.relay.ReactiveRelay;
import io.tensorrelay.reactive.transfer.Host;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.netty.DisposableServer;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Builds one relay from its settings, step by step on a thread of its own.
public final class Connector {
  private static final Logger LOG = Loggers.getLogger(Connector.class);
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

  /// A relay whose ranks are fixed, and the address at which they reach this one.
  public record Members(ReactiveRelay relay, InetAddress address) {}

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
    return new Members(connector.connect(), connector.address);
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
    } catch (RuntimeException e) {
      relay.closeGracefully(Duration.ZERO).block();
      throw e;
    }
  }

  private void meetPeers(Loop loop, Sockets sockets, Linker links) {
    InetAddress towardsStore = rendezvous.open(attempt);
    InetAddress bound = listenAddress(towardsStore);
    AtomicReference<Consumer<SocketPipe>> onAccept = new AtomicReference<>(SocketPipe::close);
    var listener =
        attempt.await(
            sockets
                .listen(bound, socket -> onAccept.get().accept(socket))
                .onErrorMap(e ->
                    new RejectedException(
                        "cannot listen on " + bound.getHostAddress() + ": " + e.getMessage(),
                        false)),
            () -> "the listener has not started");
    listening = listener;
    address = bound.isAnyLocalAddress() ? towardsStore : bound;
    Card card = new Card(new InetSocketAddress(address, listener.port()), Hello.randomName());
    Matchmaker matchmaker =
        new Matchmaker(settings, loop, sockets, new Handshake(settings, card), links, attempt);
    onAccept.set(matchmaker::onAccept);

    Consumer<Map<Integer, Card>> onCards = cards -> loop.execute(() -> matchmaker.onCards(cards));
    Disposable reading =
        rendezvous
            .exchange(card, matchmaker::unmet)
            .repeatWhen(rounds -> rounds.delayElements(REREAD_DELAY))
            .subscribe(onCards, attempt::fail);
    try {
      var _ = attempt.await(matchmaker.allMet().thenReturn(true), matchmaker::describeMissing);
    } finally {
      reading.dispose();
    }
    if (fixed) {
      loop.execute(matchmaker::seal);
    } else {
      rendezvous.keepPublished(card, matchmaker::others, onCards);
    }
  }

  private InetAddress listenAddress(InetAddress towardsStore) {
    String named = settings.meeting().listenHost();
    try {
      InetAddress address = named == null ? towardsStore : InetAddress.getByName(named);
      if (!address.isLoopbackAddress() && settings.access().secret() == null) {
        LOG.warn(
            "Rank {} listens on {} without a secret, so whoever can reach it and its store can join. Set {} or secret(...).",
            settings.identity().rank(),
            address.getHostAddress(),
            RelayBuilder.SECRET_VARIABLE);
      }
      return address;
    } catch (UnknownHostException e) {
      throw new IllegalArgumentException(
          "cannot resolve the address to listen on: " + e.getMessage(), e);
    }
  }

  private void linkToSelf(Loop loop, Sockets sockets, Linker links) {
    Hello own =
        Hello.of(
            settings, new Card(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), ""));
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
