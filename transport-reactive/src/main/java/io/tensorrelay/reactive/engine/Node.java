package io.tensorrelay.reactive.engine;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Handshake;
import io.tensorrelay.reactive.engine.handshake.Negotiation;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.LoopThread;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Sockets;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Peer;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// An engine with a thread, memory and sockets of its own, which turns greeted peers into links.
/// Thread-safe.
public final class Node {
  private static final Logger LOG = Loggers.getLogger(Node.class);
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);

  private final EngineSettings settings;
  private final Hardware hardware;
  private final Workers workers = new Workers(Workers.THREADS);
  private final LoopThread thread;
  private final Engine engine;
  private final Handshake handshake;
  private final Negotiation negotiation;
  private final Set<Attempt> linking = ConcurrentHashMap.newKeySet();
  private final List<Runnable> onClose = new CopyOnWriteArrayList<>();

  /// Starts the thread. It takes over `hardware`, and may block.
  public Node(EngineSettings settings, Hardware hardware) {
    Memories memories;
    try {
      memories =
          new Memories(
              hardware.hostMemory(),
              hardware.gpu(),
              settings.placement().poolCacheBytes(),
              workers);
    } catch (RuntimeException e) {
      hardware.shared().close();
      throw e;
    }
    this.settings = settings;
    this.hardware = hardware;
    this.thread = new LoopThread("tensor-relay-" + settings.self().name(), settings.idle());
    this.engine =
        new Engine(
            settings,
            thread.loop(),
            workers,
            memories,
            hardware.device(),
            thread.finish().then(free(memories::close)));
    this.negotiation =
        new Negotiation(
            settings.self(), hardware.providers(), hardware.shared(), thread.loop(), workers);
    this.handshake =
        new Handshake(
            settings.self(),
            settings.access().secret(),
            settings.placement(),
            negotiation.features());
    engine.lingerAfter(free(memories::closePools).doFirst(thread::rest));
    Housekeeping.start(thread.loop(), memories::tick);
    thread.start();
  }

  public Engine engine() {
    return engine;
  }

  public Handshake handshake() {
    return handshake;
  }

  /// Sockets whose TLS, if they have it, wants a certificate of a dialler only if `mutual`.
  public Sockets newSockets(boolean mutual) {
    return new Sockets(thread, settings.access().tls(), mutual);
  }

  /// Adds what to give up when the engine closes, such as a port. It may block, and run twice.
  public void onClose(Runnable action) {
    onClose.add(action);
  }

  /// On subscription, negotiates with a peer that was admitted, on a worker, and warms the link up.
  ///
  /// @param adopt runs on the loop, and has the engine add the link
  public Mono<Link> link(
      Greeting greeting, Identity peer, Peer.Role role, Function<Connection, Link> adopt) {
    return onWorker(attempt -> {
      Link link = negotiate(greeting, peer, role, engine.memories(), adopt, attempt);
      try {
        WarmUp.run(engine, link, attempt);
      } catch (RuntimeException e) {
        engine.loop().execute(() -> link.lose("the warm-up failed: " + e.getMessage()));
        throw e;
      }
      LOG.info(
          "{} reaches {} by {}",
          settings.self().label(),
          peer.label(),
          link.transportOf(hardware.device()));
      return link;
    });
  }

  /// The same without a warm-up, for a peer that is shown only the pools of `memories`.
  public Mono<Link> linkCold(
      Greeting greeting,
      Identity peer,
      Peer.Role role,
      Memories memories,
      Function<Connection, Link> adopt) {
    return onWorker(attempt -> negotiate(greeting, peer, role, memories, adopt, attempt));
  }

  private Mono<Link> onWorker(Function<Attempt, Link> steps) {
    return Mono.create(sink ->
        workers.execute(() -> {
          Attempt attempt = new Attempt(settings.self().label(), settings.timing().connect());
          linking.add(attempt);
          try {
            engine.checkOpen();
            sink.success(steps.apply(attempt));
          } catch (Throwable e) {
            sink.error(e);
          } finally {
            linking.remove(attempt);
          }
        }));
  }

  private Link negotiate(
      Greeting greeting,
      Identity peer,
      Peer.Role role,
      Memories memories,
      Function<Connection, Link> adopt,
      Attempt attempt) {
    return negotiation.run(
        greeting,
        new Peer(peer, role, greeting.epoch()),
        memories,
        attempt,
        connection -> {
          Link added = adopt.apply(connection);
          added.startHeartbeat(settings.timing().peer());
          return added;
        });
  }

  /// On subscription, gives up the ports and the files, and runs `freeMemory`. Safe to repeat.
  private Mono<Void> free(Runnable freeMemory) {
    Runnable work =
        () -> {
          linking.forEach(
              attempt -> attempt.fail(new RelayClosedException("the relay is closed", Arrival.NO)));
          onClose.forEach(Runnable::run);
          hardware.shared().close();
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
