package io.tensorrelay.reactive.join;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.relay.ReactiveRelay;
import io.tensorrelay.reactive.transfer.Host;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Turns a greeted peer into a link: it negotiates, hands the link to the relay, and warms it up.
final class Linker {
  private static final Logger LOG = Loggers.getLogger(Linker.class);

  private final Host host;
  private final Hardware hardware;
  private final SharedMemory shared;
  private final ReactiveRelay relay;
  private final Set<Attempt> running = ConcurrentHashMap.newKeySet();

  /// The start of each rank that the latest link led to. For the loop.
  private final Map<Integer, Card> lastLinked = new HashMap<>();

  private final Semaphore pairing = new Semaphore(1, true);

  Linker(Host host, Hardware hardware, SharedMemory shared, ReactiveRelay relay) {
    this.host = host;
    this.hardware = hardware;
    this.shared = shared;
    this.relay = relay;
  }

  /// On subscription, links on a worker.
  Mono<Link> link(Greeting greeting) {
    return Mono.create(sink ->
        host.workers()
            .execute(() -> {
              Attempt attempt = new Attempt(host.rank(), host.settings().timing().connect());
              running.add(attempt);
              try {
                relay.checkOpen();
                sink.success(link(greeting, attempt));
              } catch (Throwable e) {
                sink.error(e);
              } finally {
                running.remove(attempt);
              }
            }));
  }

  /// Notes, on the loop, that a rank shares no edge with this one.
  void exclude(int rank) {
    relay.exclude(rank);
  }

  boolean isClosed() {
    return relay.isClosing();
  }

  /// Ends the handshakes that are under way.
  void close() {
    running.forEach(
        attempt -> attempt.fail(new RelayClosedException("the relay is closed", Arrival.NO)));
  }

  private boolean resumes(Hello peer) {
    return peer.card().equals(lastLinked.put(peer.rank(), peer.card()));
  }

  private Link link(Greeting greeting, Attempt attempt) {
    Link link;
    try {
      link =
          new Negotiation(host, hardware, shared, greeting, new Talks(greeting, attempt, pairing))
              .run((wiring, pipe) ->
                  relay.addLink(wiring, pipe, greeting.edges(), resumes(greeting.peer())));
    } catch (RuntimeException e) {
      greeting.conversation().close();
      throw e;
    }
    try {
      WarmUp.run(relay, link, attempt);
    } catch (RuntimeException e) {
      host.loop().execute(() -> link.lose("the warm-up failed: " + e.getMessage()));
      throw e;
    }
    LOG.info(
        "Rank {} reaches {} by {}",
        host.rank(),
        link.wiring().peer().label(),
        link.wiring().routes().transportOf(hardware.device()));
    return link;
  }
}
