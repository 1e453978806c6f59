package io.tensorrelay.reactive.ranks;

import io.tensorrelay.Relay;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.callbacks.Callbacks;
import io.tensorrelay.reactive.channel.Discovery;
import io.tensorrelay.reactive.engine.EngineSettings;
import io.tensorrelay.reactive.engine.Housekeeping;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.handshake.Conversation;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.net.Sockets;
import io.tensorrelay.reactive.engine.wire.Peer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/// Builds one relay from its settings, step by step on a thread of its own.
public final class Connector {
  // Covers a card that was overwritten, and a store whose host restarts meanwhile.
  private static final Duration REREAD_DELAY = Duration.ofMillis(500);

  private final RelaySettings settings;
  private final Attempt attempt;
  private final boolean fixed;
  private final Rendezvous rendezvous;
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
        Ranks.label(settings.identity().rank()),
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
    EngineSettings engine = Ranks.engineOf(settings);
    Node node =
        new Node(
            engine,
            Discovery.open(
                settings.placement(), settings.timing(), settings.identity().localRank()));
    node.onClose(rendezvous::close);
    if (engine.hop() instanceof Callbacks callbacks) {
      Housekeeping.start(node.engine().loop(), callbacks::rescue);
    }
    ReactiveRelay relay = new ReactiveRelay(settings, node.engine(), true);
    try {
      Sockets sockets = node.newSockets(true);
      if (settings.identity().worldSize() > 1) {
        meetPeers(node, sockets, relay.neighbours());
      }
      linkToSelf(node, sockets, relay.neighbours());
      return relay;
    } catch (RuntimeException | LinkageError e) {
      relay.closeGracefully(Duration.ZERO).block();
      throw e;
    }
  }

  private void meetPeers(Node node, Sockets sockets, Neighbours neighbours) {
    Loop loop = node.engine().loop();
    Site site = new Site(settings, attempt);
    InetAddress towardsStore = rendezvous.open(attempt);
    InetSocketAddress bound = site.toBind(towardsStore);
    AtomicReference<Consumer<SocketPipe>> onAccept = new AtomicReference<>(SocketPipe::close);
    var listener =
        attempt.await(
            sockets.listen(bound, socket -> onAccept.get().accept(socket)),
            () -> "the listener has not started");
    node.onClose(() -> {
      if (listener.channel().isOpen()) {
        listener.dispose();
      }
    });
    Card card = Site.newCard(bound.getAddress(), listener.port(), towardsStore);
    address = card.besideStore() ? bound.getAddress() : card.address().getAddress();
    hostName = site.hostOf(card);
    Matchmaker matchmaker =
        new Matchmaker(
            settings, card, peer -> sockets.dial(site.locate(peer)), node, neighbours, attempt);
    onAccept.set(matchmaker::onAccept);

    // Every rank calls the store's host, which so stays until each has read the cards.
    Listing listing =
        settings.meeting().hostsStore()
            ? new Listing(card, null)
            : Listing.of(card, settings.identity());
    if (listing.peers() != null) {
      rendezvous.onStoreLost(() -> loop.execute(matchmaker::onStoreLost));
    }
    Consumer<Map<Integer, Listing>> onCards =
        cards -> loop.execute(() -> matchmaker.onCards(listing, cards));
    Disposable reading =
        rendezvous
            .enter(listing, matchmaker::holderOf)
            .thenMany(
                rendezvous
                    .exchange(listing, matchmaker::holderOf, matchmaker::unmet)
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
      rendezvous.keepPublished(listing, matchmaker::holderOf, matchmaker::others, onCards);
    }
  }

  private void linkToSelf(Node node, Sockets sockets, Neighbours neighbours) {
    RelaySettings.Identity self = settings.identity();
    Edges edges = Edges.between(self, self);
    if (edges.any()) {
      Mono<Link> link =
          sockets
              .loopback()
              .map(
                  socket -> node.handshake().toSelf(new Conversation(node.engine().loop(), socket)))
              .flatMap(greeting ->
                  node.link(
                      greeting,
                      Ranks.peer(self.rank(), self.engineId()),
                      Peer.Role.SELF,
                      connection -> neighbours.link(connection, edges, "")));
      var _ = attempt.await(link, () -> "its link to itself is not ready");
    }
  }
}
