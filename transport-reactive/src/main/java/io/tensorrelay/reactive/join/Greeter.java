package io.tensorrelay.reactive.join;

import io.tensorrelay.RelaySettings;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.net.Sockets;
import io.tensorrelay.reactive.relay.Edges;
import io.tensorrelay.reactive.wire.ProtocolException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// Exchanges HELLO with every other rank: it dials the lower ones and accepts the higher.
///
/// Ranks that share no edge meet too, and hang up. That is how both learn that they disagree.
final class Greeter {
  private static final Logger LOG = LoggerFactory.getLogger(Greeter.class);
  private static final Duration HELLO_LIMIT = Duration.ofSeconds(10);
  private static final Duration REDIAL_DELAY = Duration.ofMillis(20);

  private final RelaySettings settings;
  private final Loop loop;
  private final Sockets sockets;
  private final Attempt attempt;
  private final IntPredicate hasLeft;
  private final String nonce = Hello.randomName();
  private final Map<Integer, Greeting> met = new ConcurrentHashMap<>();
  private final Sinks.Empty<Void> higherRanksMet = Sinks.empty();
  private int accepted;

  /// Makes a greeter. `hasLeft` says, on the loop, whether the link to a rank has gone down.
  Greeter(
      RelaySettings settings, Loop loop, Sockets sockets, Attempt attempt, IntPredicate hasLeft) {
    this.settings = settings;
    this.loop = loop;
    this.sockets = sockets;
    this.attempt = attempt;
    this.hasLeft = hasLeft;
  }

  /// Blocks until all have been met, and returns the neighbours in order of rank.
  List<Greeting> meetAll(Rendezvous rendezvous) throws UnknownHostException {
    int self = settings.identity().rank();
    if (settings.identity().worldSize() > 1) {
      InetAddress host = rendezvous.open();
      var listener =
          attempt.await(
              sockets
                  .listen(host, this::onAccept)
                  .onErrorMap(e ->
                      new RejectedException(
                          "cannot listen on " + host.getHostAddress() + ": " + e.getMessage(),
                          false)),
              () -> "the listener has not started");
      rendezvous.publish((InetSocketAddress) listener.address(), nonce);
      for (int rank = 0; rank < self; rank++) {
        met.put(rank, dial(rendezvous, rank));
      }
      if (higherRanks() > 0) {
        var _ = attempt.await(higherRanksMet.asMono().thenReturn(true), this::describeMissing);
      }
    }
    Hello own = Hello.of(settings);
    Edges loops = own.edgesWith(own);
    if (loops.any()) {
      met.put(
          self,
          new Greeting(
              new Conversation(
                  loop, attempt.await(sockets.loopback(), () -> "it cannot reach itself")),
              own,
              own,
              loops));
    }
    met.values().stream().filter(greeting -> !greeting.edges().any()).forEach(this::hangUp);
    return new TreeMap<>(met).values().stream().filter(greeting -> greeting.edges().any()).toList();
  }

  private void hangUp(Greeting stranger) {
    if (stranger.own().rank() == 0) {
      // The store may close with this rank, so it stays until the others have met everyone.
      var _ =
          attempt.await(
              stranger.conversation().hear().onErrorReturn(Map.of()),
              () -> "rank " + stranger.peer().rank() + " has not reached every rank");
    }
    stranger.conversation().close();
  }

  private Greeting dial(Rendezvous rendezvous, int rank) {
    while (true) {
      Rendezvous.Card card = rendezvous.find(rank);
      Hello own = Hello.of(settings);
      Optional<Greeting> greeting =
          attempt.await(
              sockets
                  .dial(card.address())
                  .flatMap(socket -> greet(new Conversation(loop, socket), own, card))
                  .map(Optional::of)
                  .onErrorResume(
                      e -> !(e instanceof RelayException),
                      _ -> Mono.just(Optional.<Greeting>empty()).delayElement(REDIAL_DELAY)),
              () -> "rank " + rank + " does not answer at " + card.address());
      if (greeting.isPresent()) {
        return greeting.get();
      }
    }
  }

  private Mono<Greeting> greet(Conversation conversation, Hello own, Rendezvous.Card card) {
    Map<String, String> fields = own.fields();
    fields.put("nonce", card.nonce());
    conversation.say(fields);
    return conversation
        .hear()
        .timeout(HELLO_LIMIT)
        .map(reply -> {
          Hello peer = Hello.read(reply, own.rank());
          Edges edges = own.edgesWith(peer);
          if (reply.containsKey("refusal")) {
            throw new MismatchException(new Fields(reply).text("refusal"));
          }
          return new Greeting(conversation, own, peer, edges);
        })
        .doOnError(_ -> conversation.close());
  }

  private void onAccept(SocketPipe socket) {
    Conversation conversation = new Conversation(loop, socket);
    Timer limit = Timer.of(socket::close);
    loop.schedule(limit, HELLO_LIMIT.toNanos());
    var _ =
        conversation
            .hear()
            .doOnNext(fields -> answer(conversation, fields))
            .doOnTerminate(() -> loop.cancel(limit))
            .subscribe(
                null,
                error -> {
                  conversation.close();
                  if (error instanceof MismatchException) {
                    attempt.fail(error);
                  } else {
                    LOG.debug("Hung up on a connection: {}", error.getMessage());
                  }
                });
  }

  private void answer(Conversation conversation, Map<String, String> fields) {
    ProtocolException.check(nonce.equals(fields.get("nonce")), "it was meant for another relay");
    Hello own = Hello.of(settings);
    Map<String, String> reply = own.fields();
    try {
      Hello peer = Hello.read(fields, own.rank());
      Edges edges = own.edgesWith(peer);
      ProtocolException.check(
          peer.rank() > own.rank() && peer.rank() < settings.identity().worldSize(),
          "its rank is out of range");
      // It belongs to the next run, and will find that run's card.
      ProtocolException.check(!hasLeft.test(peer.rank()), "its rank has left this relay");
      Greeting first = met.putIfAbsent(peer.rank(), new Greeting(conversation, own, peer, edges));
      if (first != null) {
        String refusal =
            "rank "
                + peer.rank()
                + " is taken twice, by '"
                + first.peer().identity().engineId()
                + "' and '"
                + peer.identity().engineId()
                + "', says rank "
                + own.rank();
        LOG.warn("Refused a peer: {}", refusal);
        reply.put("refusal", refusal);
        conversation.say(reply);
        conversation.close();
        return;
      }
    } catch (MismatchException e) {
      // The peer reads the same disagreement out of this reply.
      conversation.say(reply);
      throw e;
    }
    conversation.say(reply);
    if (++accepted == higherRanks()) {
      higherRanksMet.tryEmitEmpty();
    }
  }

  private int higherRanks() {
    return settings.identity().worldSize() - settings.identity().rank() - 1;
  }

  private String describeMissing() {
    List<Integer> missing =
        IntStream.range(settings.identity().rank() + 1, settings.identity().worldSize())
            .filter(rank -> !met.containsKey(rank))
            .boxed()
            .toList();
    return missing.size() == 1
        ? "rank " + missing.getFirst() + " has not joined"
        : "ranks " + missing + " have not joined";
  }
}
