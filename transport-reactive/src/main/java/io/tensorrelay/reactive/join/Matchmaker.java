package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.net.Addresses;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.net.Sockets;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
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
/// up: that is how both learn that their topologies agree.
final class Matchmaker implements Handshake.Host {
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
  private final Handshake handshake;
  private final Linker linker;
  private final Attempt connecting;
  private final List<Seat> seats = new ArrayList<>();
  private final Set<Integer> unmet = ConcurrentHashMap.newKeySet();
  private final Set<Integer> awaited;
  private final Sinks.Empty<Void> allMet = Sinks.empty();
  private boolean hasReadCards;
  private boolean sealed;
  private int unproven;
  private String lastWarning = "";

  /// What this rank knows of another.
  private final class Seat extends Timer {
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

    Seat(int rank) {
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
      Loop loop,
      Function<Card, Mono<SocketPipe>> dialler,
      Handshake handshake,
      Linker linker,
      Attempt connecting) {
    this.self = settings.identity();
    this.loop = loop;
    this.dialler = dialler;
    this.handshake = handshake;
    this.linker = linker;
    this.connecting = connecting;
    IntStream.range(0, self.worldSize()).forEach(rank -> seats.add(new Seat(rank)));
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
            .map(seats::get)
            .filter(seat -> !seat.obstacle().isEmpty())
            .limit(3)
            .map(seat -> "; rank " + seat.rank + ": " + seat.obstacle())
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
          return handshake.probe(conversation, card).doFinally(_ -> conversation.close());
        })
        .filter(hello -> hello.rank() == self.rank())
        .map(hello -> hello.identity().engineId())
        .onErrorComplete()
        .take(Collections.min(List.of(PROBE_LIMIT, connecting.timeout().dividedBy(4))));
  }

  void onCards(Map<Integer, Card> cards) {
    cards.forEach((rank, card) -> {
      Seat seat = seats.get(rank);
      if (!card.equals(seat.card) && !seat.isTaken()) {
        seat.card = card;
        seat.wasHereFirst = !hasReadCards;
        seat.redials = 0;
        dial(seat);
      }
    });
    hasReadCards = true;
    checkAllMet();
  }

  /// Neither dials nor admits from now on. A caller waits for this rank's next start.
  void seal() {
    sealed = true;
  }

  @Override
  public boolean isOver() {
    return sealed || linker.isClosed();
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
        handshake
            .answer(conversation, this)
            .doOnTerminate(() -> {
              unproven--;
              loop.cancel(limit);
            })
            .subscribe(
                this::seat,
                error -> {
                  conversation.close();
                  if (error instanceof MismatchException) {
                    giveUp(error);
                  } else if (error instanceof Handshake.Declined declined
                      && declined.verdict != Handshake.Verdict.LATER) {
                    onRefused(declined);
                  } else {
                    LOG.debug("Rank {} hung up on a caller: {}", self.rank(), error.getMessage());
                  }
                });
  }

  private void onRefused(Handshake.Declined declined) {
    String why = String.valueOf(declined.getMessage());
    if (declined.peer >= 0 && declined.peer < seats.size()) {
      seats.get(declined.peer).wrongSecret = why;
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
  public void admit(Greeting greeting, long lostEpoch) {
    int rank = greeting.peer().rank();
    String nonce = greeting.peer().card().nonce();
    ProtocolException.check(
        rank >= 0 && rank < seats.size() && rank != self.rank(), "its rank is impossible");
    if (sealed) {
      throw new Handshake.Declined(Handshake.Verdict.STALE, "its members are fixed");
    }
    Seat seat = seats.get(rank);
    Link link = seat.link;
    if (link != null && !link.isDown() && !seat.linking) {
      if (!nonce.equals(seat.linkNonce)) {
        checkForTwin(seat, link, greeting.peer());
      } else if (lostEpoch == link.wiring().peer().epoch()) {
        link.lose("it has dropped the link");
      }
    }
    // Not before it has read the cards, or the store's host could finish and close too early.
    boolean outranked =
        seat.dialling != null && self.rank() > rank && greeting.peer().card().equals(seat.card);
    if (!hasReadCards || linker.isClosed() || seat.isTaken() || outranked) {
      throw new Handshake.Declined(
          Handshake.Verdict.LATER, "it is busy with an earlier connection");
    }
  }

  /// A restart and a second process with the same rank look alike, until the first is heard from
  /// again.
  private void checkForTwin(Seat seat, Link link, Hello caller) {
    if (!caller.card().nonce().equals(seat.rivalNonce)) {
      seat.rivalNonce = caller.card().nonce();
      seat.heardAtRival = link.bytesHeard();
    } else if (link.bytesHeard() > seat.heardAtRival) {
      throw new Handshake.Declined(
          Handshake.Verdict.REFUSED,
          "rank "
              + seat.rank
              + " is taken twice, by '"
              + link.wiring().peer().engineId()
              + "' and '"
              + caller.identity().engineId()
              + "', says rank "
              + self.rank());
    }
  }

  private void dial(Seat seat) {
    seat.stopDialling();
    if (isOver() || seat.isTaken()) {
      return;
    }
    Card card = requireNonNull(seat.card);
    long lostEpoch = seat.link == null ? 0 : seat.link.wiring().peer().epoch();
    Disposable.Swap call = Disposables.swap();
    seat.dialling = call;
    loop.schedule(seat, HELLO_LIMIT.toNanos());
    call.update(
        dialler
            .apply(card)
            .flatMap(socket -> {
              Conversation conversation = new Conversation(loop, socket);
              return handshake
                  .dial(conversation, seat.rank, card, lostEpoch)
                  .doOnError(_ -> conversation.close())
                  .doOnCancel(conversation::close);
            })
            .subscribe(
                greeting -> loop.execute(() -> onDialled(seat, call, greeting)),
                error -> loop.execute(() -> onDialFailed(seat, call, error))));
  }

  private void onDialled(Seat seat, Disposable call, Greeting greeting) {
    if (call.equals(seat.dialling)) {
      seat.dialling = null;
      seat(greeting);
    } else {
      greeting.conversation().close();
    }
  }

  private void onDialFailed(Seat seat, Disposable call, Throwable error) {
    if (!call.equals(seat.dialling)) {
      return;
    }
    seat.dialling = null;
    loop.cancel(seat);
    Handshake.Verdict verdict =
        error instanceof Handshake.Declined declined ? declined.verdict : Handshake.Verdict.LATER;
    seat.problem =
        Sockets.isRefusal(error)
            ? "nothing of it answers at " + Addresses.describe(requireNonNull(seat.card).address())
            : Limits.printable(String.valueOf(error.getMessage()));
    if (error instanceof MismatchException) {
      giveUp(error);
      return;
    }
    switch (verdict) {
      // That start of the rank is over, or is none of this run's. The next one will call.
      case STALE -> {}
      case UNPROVEN -> {
        seat.wrongSecret = seat.problem;
        // A newcomer with the wrong secret fails, and does not take down those who were waiting.
        if (seat.wasHereFirst) {
          giveUp(new MismatchException(seat.problem));
        }
      }
      case REFUSED -> {
        giveUp(new MismatchException(seat.problem));
        // The process that has this rank may leave.
        redial(seat);
      }
      // Also after a refused connection, which a firewall gives just as an exit does.
      default -> redial(seat);
    }
  }

  private void redial(Seat seat) {
    if (seat.dialling == null) {
      loop.schedule(
          seat,
          seat.redials >= EAGER_REDIALS
              ? IDLE_REDIAL_NS
              : Math.min(LAST_REDIAL_NS, FIRST_REDIAL_NS << Math.min(seat.redials++, 10)));
    }
  }

  private void seat(Greeting greeting) {
    Seat seat = seats.get(greeting.peer().rank());
    seat.stopDialling();
    seat.card = greeting.peer().card();
    seat.wrongSecret = "";
    lastWarning = "";
    if (!greeting.edges().any()) {
      greeting.conversation().close();
      linker.exclude(seat.rank);
      onMet(seat);
      return;
    }
    seat.linking = true;
    seat.problem = "its link is not ready";
    String nonce = greeting.peer().card().nonce();
    var _ =
        linker
            .link(greeting)
            .subscribe(
                link -> loop.execute(() -> onLinked(seat, link, nonce)),
                error -> loop.execute(() -> onLinkFailed(seat, error)));
  }

  private void onLinked(Seat seat, Link link, String nonce) {
    seat.linking = false;
    seat.link = link;
    seat.linkNonce = nonce;
    seat.redials = 0;
    var _ =
        link.wentDown()
            .subscribe(
                null,
                null,
                () -> {
                  if (link.wasLost()) {
                    redial(seat);
                  }
                });
    onMet(seat);
  }

  private void onLinkFailed(Seat seat, Throwable error) {
    seat.linking = false;
    seat.problem = String.valueOf(error.getMessage());
    if (!(error instanceof PeerLostException
        || error instanceof RelayTimeoutException
        || error instanceof RelayClosedException
        || error instanceof PeerCancelledException)) {
      giveUp(error);
    }
    // For a relay that is running, a lack of memory or a failed communicator may pass.
    redial(seat);
  }

  private void onMet(Seat seat) {
    unmet.remove(seat.rank);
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
    } else if (!linker.isClosed()) {
      warn("cannot link to a peer: " + error.getMessage());
    }
  }
}
