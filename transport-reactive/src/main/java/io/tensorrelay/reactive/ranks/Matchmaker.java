package io.tensorrelay.reactive.ranks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.handshake.Admission;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.handshake.Conversation;
import io.tensorrelay.reactive.engine.handshake.Declined;
import io.tensorrelay.reactive.engine.handshake.Declined.Verdict;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.net.Sockets;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Decides whom this rank dials and whom it admits, from connecting until it closes. For the loop.
///
/// A rank dials every card that it sees, and dials again when a link is lost. If two ranks dial
/// each other at once, the higher one's call stands. Ranks that share no edge meet too, and hang
/// up: that is how both learn that their topologies agree, unless their [Listing]s say so.
///
/// Of two that dial each other at once, the higher rank answers `LATER`. So does a rank that has
/// not read the cards yet, or whose link to the caller is up, unless the caller's `lost` names that
/// link. A dialler tries again after `LATER`, `REFUSED` or a failed connection, but not after
/// `STALE` or `UNPROVEN`.
final class Matchmaker implements Admission {
  private static final Logger LOG = Loggers.getLogger(Matchmaker.class);
  private static final Duration HELLO_LIMIT = Duration.ofSeconds(10);
  private static final long FIRST_REDIAL_NS = 10_000_000;
  private static final long LAST_REDIAL_NS = 1_000_000_000;
  private static final long IDLE_REDIAL_NS = 10_000_000_000L;
  private static final int EAGER_REDIALS = 300;
  private static final Duration PROBE_LIMIT = Duration.ofSeconds(2);
  private static final int MAX_UNPROVEN = 2048;

  private final RelaySettings.Identity self;
  private final Loop loop;
  private final Function<Card, Mono<SocketPipe>> dialler;
  private final RankHello own;
  private final String runId;
  private final Node node;
  private final Neighbours neighbours;
  private final Attempt connecting;
  private final List<OtherRank> ranks = new ArrayList<>();
  private final Set<Integer> unmet = ConcurrentHashMap.newKeySet();
  private final Set<Integer> awaited;
  private final Sinks.Empty<Void> allMet = Sinks.empty();
  private boolean hasReadCards;
  private boolean sealed;
  private int unproven;
  private String lastWarning = "";

  /// What this rank knows of another.
  private final class OtherRank extends Timer {
    final int rank;
    volatile String problem = "";

    /// Says that a start of it had another secret, which outlasts that start's exit.
    volatile String wrongSecret = "";

    /// The card that is being dialled, or that the peer was last met under.
    @Nullable Card card;

    /// Whether `card` came from this rank's first look at the store.
    boolean wasHereFirst;

    @Nullable Disposable dialling;
    int redials;
    boolean linking;
    @Nullable Link link;
    String linkNonce = "";

    /// Another start of the rank that called while `link` was up, and how much that had heard by
    /// then.
    String rivalNonce = "";

    long heardAtRival;

    OtherRank(int rank) {
      this.rank = rank;
    }

    String obstacle() {
      return wrongSecret.isEmpty() ? problem : wrongSecret;
    }

    boolean isTaken() {
      return linking || (link != null && !link.isDown());
    }

    void stopDialling() {
      loop.cancel(this);
      Disposable call = dialling;
      dialling = null;
      if (call != null) {
        call.dispose();
      }
    }

    @Override
    protected void onDeadline() {
      Disposable call = dialling;
      if (call == null) {
        dial(this);
      } else {
        call.dispose();
        onDialFailed(this, call, new TimeoutException("it does not answer"));
      }
    }
  }

  Matchmaker(
      RelaySettings settings,
      Card card,
      Function<Card, Mono<SocketPipe>> dialler,
      Node node,
      Neighbours neighbours,
      Attempt connecting) {
    this.self = settings.identity();
    this.loop = node.engine().loop();
    this.dialler = dialler;
    this.own = new RankHello(self, card);
    this.runId = settings.meeting().runId();
    this.node = node;
    this.neighbours = neighbours;
    this.connecting = connecting;
    IntStream.range(0, self.worldSize()).forEach(rank -> ranks.add(new OtherRank(rank)));
    unmet.addAll(others());
    this.awaited = Objects.requireNonNullElse(settings.meeting().awaited(), Set.copyOf(unmet));
  }

  /// Completes when every awaited rank has been met. Usable from any thread, as are the next four.
  Mono<Void> allMet() {
    return allMet.asMono();
  }

  List<Integer> others() {
    return IntStream.range(0, self.worldSize())
        .filter(rank -> rank != self.rank())
        .boxed()
        .toList();
  }

  List<Integer> unmet() {
    return unmet.stream().sorted().toList();
  }

  String describeMissing() {
    List<Integer> missing = unmet().stream().filter(awaited::contains).toList();
    String problems =
        missing.stream()
            .map(ranks::get)
            .filter(other -> !other.obstacle().isEmpty())
            .limit(3)
            .map(other -> "; rank " + other.rank + ": " + other.obstacle())
            .collect(Collectors.joining());
    return (missing.size() == 1
            ? "rank " + missing.getFirst() + " has not joined"
            : "ranks " + missing + " have not joined")
        + problems;
  }

  /// See [Rendezvous.Probe]. A process that is stopped or cut off does not count, and can be
  /// replaced.
  Mono<String> holderOf(Card card) {
    return dialler
        .apply(card)
        .flatMap(socket -> {
          Conversation conversation = new Conversation(loop, socket);
          return node.handshake()
              .probe(conversation, new Dial(own, runId, self.rank(), card, 0))
              .doFinally(_ -> conversation.close());
        })
        .map(RankHello::read)
        .filter(hello -> hello.rank() == self.rank())
        .map(hello -> hello.identity().engineId())
        .onErrorComplete()
        .take(Collections.min(List.of(PROBE_LIMIT, connecting.timeout().dividedBy(4))));
  }

  void onCards(Listing ours, Map<Integer, Listing> listings) {
    listings.forEach((rank, listing) -> {
      OtherRank other = ranks.get(rank);
      Card card = listing.card();
      if (ours.leavesOut(rank, self.worldSize())
          && listing.leavesOut(self.rank(), self.worldSize())) {
        other.stopDialling();
        unmet.remove(rank);
      } else if (!card.equals(other.card) && !other.isTaken()) {
        other.card = card;
        other.wasHereFirst = !hasReadCards;
        other.redials = 0;
        dial(other);
      }
    });
    hasReadCards = true;
    checkAllMet();
  }

  /// Stops waiting for the ranks with no edge, whose listings can no longer be read. The store's
  /// host may have met them all, and closed.
  void onStoreLost() {
    if (hasReadCards) {
      unmet.removeIf(rank -> !neighbours.has(rank));
      checkAllMet();
    }
  }

  /// Neither dials nor admits from now on. A caller waits for this rank's next start.
  void seal() {
    sealed = true;
  }

  @Override
  public Map<String, String> fields() {
    return own.fields();
  }

  @Override
  public String label(Hello peer) {
    return Ranks.label(RankHello.read(peer).rank());
  }

  @Override
  public @Nullable String whyStale(Hello caller) {
    Map<String, String> heard = caller.fields().values();
    if (!own.card().nonce().equals(heard.get("target"))) {
      return "another relay listens at its address";
    } else if (!runId.isEmpty() && !runId.equals(heard.getOrDefault("run", runId))) {
      return "it belongs to another run, by its run id (TORCHELASTIC_RUN_ID)";
    }
    return isOver() ? "it takes no more peers" : null;
  }

  /// Whether this start of the rank will never admit anyone again.
  private boolean isOver() {
    return sealed || node.engine().isClosing();
  }

  void onAccept(SocketPipe socket) {
    if (unproven >= MAX_UNPROVEN) {
      socket.close();
      return;
    }
    unproven++;
    Conversation conversation = new Conversation(loop, socket);
    Timer limit = Timer.of(socket::close);
    loop.schedule(limit, HELLO_LIMIT.toNanos());
    var _ =
        node.handshake()
            .answer(conversation, this)
            .doOnTerminate(() -> {
              unproven--;
              loop.cancel(limit);
            })
            .subscribe(
                this::link,
                error -> {
                  conversation.close();
                  if (error instanceof MismatchException) {
                    giveUp(error);
                  } else if (error instanceof Declined declined
                      && declined.verdict() != Verdict.LATER) {
                    onRefused(declined);
                  } else {
                    LOG.debug("Rank {} hung up on a caller: {}", self.rank(), error.getMessage());
                  }
                });
  }

  private void onRefused(Declined declined) {
    String why = String.valueOf(declined.getMessage());
    Hello caller = declined.unproven();
    int claimed = caller == null ? -1 : RankHello.read(caller).rank();
    if (claimed >= 0 && claimed < ranks.size()) {
      ranks.get(claimed).wrongSecret = why;
    }
    warn("refused a peer: " + why);
  }

  /// Says each thing once, though a refused rank calls again and again.
  private void warn(String text) {
    if (!text.equals(lastWarning)) {
      lastWarning = text;
      LOG.warn("Rank {} {}", self.rank(), text);
    }
  }

  @Override
  public void admit(Greeting greeting) {
    var _ = own.edgesWith(greeting);
    RankHello caller = RankHello.read(greeting.peer());
    long lostEpoch = greeting.peer().fields().number("lost");
    int rank = caller.rank();
    String nonce = caller.card().nonce();
    ProtocolException.check(
        rank >= 0 && rank < ranks.size() && rank != self.rank(), "its rank is impossible");
    if (sealed) {
      throw new Declined(Verdict.STALE, "its members are fixed");
    }
    OtherRank other = ranks.get(rank);
    Link link = other.link;
    if (link != null && !link.isDown() && !other.linking) {
      if (!nonce.equals(other.linkNonce)) {
        checkForTwin(other, link, caller);
      } else if (lostEpoch == link.peer().epoch()) {
        link.lose("it has dropped the link");
      }
    }
    // Not before it has read the cards, or the store's host could finish and close too early.
    boolean outranked =
        other.dialling != null && self.rank() > rank && caller.card().equals(other.card);
    if (!hasReadCards || node.engine().isClosing() || other.isTaken() || outranked) {
      throw new Declined(Verdict.LATER, "it is busy with an earlier connection");
    }
  }

  /// A restart and a second process with the same rank look alike, until the first is heard from
  /// again.
  private void checkForTwin(OtherRank other, Link link, RankHello caller) {
    if (!caller.card().nonce().equals(other.rivalNonce)) {
      other.rivalNonce = caller.card().nonce();
      other.heardAtRival = link.bytesHeard();
    } else if (link.bytesHeard() > other.heardAtRival) {
      throw new Declined(
          Verdict.REFUSED,
          "rank "
              + other.rank
              + " is taken twice, by '"
              + link.peer().identity().name()
              + "' and '"
              + caller.identity().engineId()
              + "', says rank "
              + self.rank());
    }
  }

  private void dial(OtherRank other) {
    other.stopDialling();
    if (isOver() || other.isTaken()) {
      return;
    }
    Card card = requireNonNull(other.card);
    long lostEpoch = other.link == null ? 0 : other.link.peer().epoch();
    Disposable.Swap call = Disposables.swap();
    other.dialling = call;
    loop.schedule(other, HELLO_LIMIT.toNanos());
    call.update(
        dialler
            .apply(card)
            .flatMap(socket -> {
              Conversation conversation = new Conversation(loop, socket);
              return node.handshake()
                  .dial(conversation, new Dial(own, runId, other.rank, card, lostEpoch))
                  .doOnError(_ -> conversation.close())
                  .doOnCancel(conversation::close);
            })
            .subscribe(
                greeting -> loop.execute(() -> onDialled(other, call, greeting)),
                error -> loop.execute(() -> onDialFailed(other, call, error))));
  }

  private void onDialled(OtherRank other, Disposable call, Greeting greeting) {
    if (call.equals(other.dialling)) {
      other.dialling = null;
      link(greeting);
    } else {
      greeting.conversation().close();
    }
  }

  private void onDialFailed(OtherRank other, Disposable call, Throwable error) {
    if (!call.equals(other.dialling)) {
      return;
    }
    other.dialling = null;
    loop.cancel(other);
    Verdict verdict = error instanceof Declined declined ? declined.verdict() : Verdict.LATER;
    other.problem =
        Sockets.isRefusal(error)
            ? "nothing of it answers at " + Addresses.describe(requireNonNull(other.card).address())
            : Limits.printable(String.valueOf(error.getMessage()));
    if (error instanceof MismatchException) {
      giveUp(error);
      return;
    }
    switch (verdict) {
      // That start of the rank is over, or is none of this run's. The next one will call.
      case STALE -> {}
      case UNPROVEN -> {
        other.wrongSecret = other.problem;
        // A newcomer with the wrong secret fails, and does not take down those who were waiting.
        if (other.wasHereFirst) {
          giveUp(new MismatchException(other.problem));
        }
      }
      case REFUSED -> {
        giveUp(new MismatchException(other.problem));
        // The process that has this rank may leave.
        redial(other);
      }
      // Also after a refused connection, which a firewall gives just as an exit does.
      default -> redial(other);
    }
  }

  private void redial(OtherRank other) {
    if (other.dialling == null) {
      loop.schedule(
          other,
          other.redials >= EAGER_REDIALS
              ? IDLE_REDIAL_NS
              : Math.min(LAST_REDIAL_NS, FIRST_REDIAL_NS << Math.min(other.redials++, 10)));
    }
  }

  private void link(Greeting greeting) {
    RankHello peer = RankHello.read(greeting.peer());
    Edges edges = own.edgesWith(greeting);
    OtherRank other = ranks.get(peer.rank());
    other.stopDialling();
    other.card = peer.card();
    other.wrongSecret = "";
    lastWarning = "";
    if (!edges.any()) {
      greeting.conversation().close();
      neighbours.exclude(other.rank);
      onMet(other);
      return;
    }
    other.linking = true;
    other.problem = "its link is not ready";
    String nonce = peer.card().nonce();
    var _ =
        node.link(
                greeting,
                Ranks.peer(peer.rank(), peer.identity().engineId()),
                Ranks.role(self.rank(), peer.rank()),
                connection -> neighbours.link(connection, edges, nonce))
            .subscribe(
                link -> loop.execute(() -> onLinked(other, link, nonce)),
                error -> loop.execute(() -> onLinkFailed(other, error)));
  }

  private void onLinked(OtherRank other, Link link, String nonce) {
    other.linking = false;
    other.link = link;
    other.linkNonce = nonce;
    other.redials = 0;
    var _ =
        link.wentDown()
            .subscribe(
                null,
                null,
                () -> {
                  if (link.wasLost()) {
                    redial(other);
                  }
                });
    onMet(other);
  }

  private void onLinkFailed(OtherRank other, Throwable error) {
    other.linking = false;
    other.problem = String.valueOf(error.getMessage());
    if (!(error instanceof PeerLostException
        || error instanceof RelayTimeoutException
        || error instanceof RelayClosedException
        || error instanceof PeerCancelledException)) {
      giveUp(error);
    }
    // For a relay that is running, a lack of memory or a failed communicator may pass.
    redial(other);
  }

  private void onMet(OtherRank other) {
    unmet.remove(other.rank);
    checkAllMet();
  }

  private void checkAllMet() {
    if (Collections.disjoint(unmet, awaited)) {
      allMet.tryEmitEmpty();
    }
  }

  /// Fails the connecting. A relay that is already running only says so.
  private void giveUp(Throwable error) {
    if (!Collections.disjoint(unmet, awaited)) {
      connecting.fail(error);
    } else if (!node.engine().isClosing()) {
      warn("cannot link to a peer: " + error.getMessage());
    }
  }
}
