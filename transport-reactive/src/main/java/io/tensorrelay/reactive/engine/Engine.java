package io.tensorrelay.reactive.engine;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.link.DefaultStream;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.link.Links;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.observe.Observers;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.receive.RetryWindow;
import io.tensorrelay.reactive.engine.send.Keys;
import io.tensorrelay.reactive.engine.stream.Publishers;
import io.tensorrelay.reactive.engine.stream.Server;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/// Owns a loop, its memory and its links, and knows of its peers only what their links say. It has
/// no thread: a [Node] or a test turns its loop. Thread-safe, unless a method is for the loop.
public final class Engine {
  private final EngineSettings settings;
  private final Loop loop;
  private final Workers workers;
  private final Memories memories;
  private final Device device;
  private final Observers observers;
  private final Landing landing;
  private final Publishers publishers;
  private final Server server;
  private final Links links;
  private final Shutdown shutdown;
  private final Allocations allocations;
  private final List<Inbox> defaultInboxes = new CopyOnWriteArrayList<>();

  /// Makes an engine without links.
  ///
  /// @param device where it allocates by default
  /// @param teardown stops the loop and frees what is left, when the links have ended
  public Engine(
      EngineSettings settings,
      Loop loop,
      Workers workers,
      Memories memories,
      Device device,
      Mono<Void> teardown) {
    RelaySettings.Flow flow = settings.flow();
    Duration timeout = settings.timing().operation();
    this.settings = settings;
    this.loop = loop;
    this.workers = workers;
    this.memories = memories;
    this.device = device;
    this.observers = new Observers(settings.self().id());
    this.landing =
        new Landing(
            memories,
            workers,
            new Budget(flow.streamBudget(), flow.totalBudget()),
            device,
            settings.placement().landing());
    this.publishers = new Publishers(loop, memories, flow, timeout, settings.hop());
    this.server = new Server(settings.hop(), settings.timing().close());
    this.links =
        new Links(
            loop,
            workers,
            settings.self(),
            flow,
            memories.copier(),
            landing,
            publishers,
            server,
            observers);
    this.shutdown = new Shutdown(loop, settings.self(), links, landing, defaultInboxes, teardown);
    this.allocations =
        new Allocations(memories, workers, timeout, settings.hop(), shutdown::checkOpen);
    loop.execute(() -> memories.copier().join(loop));
    memories.onRetire(slab ->
        loop.execute(() -> {
          links.all().forEach(link -> link.retire(slab));
          slab.release();
        }));
  }

  public EngineSettings settings() {
    return settings;
  }

  public Loop loop() {
    return loop;
  }

  public Memories memories() {
    return memories;
  }

  public Device device() {
    return device;
  }

  public Observers observers() {
    return observers;
  }

  public Publishers publishers() {
    return publishers;
  }

  public Allocations allocations() {
    return allocations;
  }

  /// The same from a part of its memory.
  public Allocations allocationsFrom(Memories part) {
    return new Allocations(
        part, workers, settings.timing().operation(), settings.hop(), shutdown::checkOpen);
  }

  /// The default stream of one peer, for all its links. A subscriber may wait on it before the
  /// first.
  public DefaultStream newDefaultStream(Identity peer) {
    int window = settings.flow().retryWindow();
    Inbox inbox = new Inbox(loop, landing, peer, "", null);
    defaultInboxes.add(inbox);
    return new DefaultStream(inbox, new Keys(window), new RetryWindow(window));
  }

  /// Starts a link. For the loop.
  public Link addLink(Connection connection, DefaultStream stream) {
    checkOpen();
    return links.add(connection, stream);
  }

  /// Starts a link that carries only calls. For the loop.
  public Link addCallLink(Connection connection) {
    Inbox inbox = new Inbox(loop, landing, connection.peer().identity(), "", null);
    String why = "a service takes only calls";
    inbox.discard(new Reason(Reason.Kind.REJECTED, why), Cause.closed(why));
    int window = settings.flow().retryWindow();
    return addLink(connection, new DefaultStream(inbox, new Keys(window), new RetryWindow(window)));
  }

  /// Runs `handler` for each stream that a peer opens, until the result is disposed.
  public Disposable serve(
      Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
    Disposable service = server.serve(handler, maxStreams);
    loop.execute(() -> links.all().forEach(link -> link.streams().offerUnclaimed()));
    return service;
  }

  /// Signals on the loop.
  public Mono<RelayStats> stats() {
    return loop.call(() -> {
      List<Link> all = links.all();
      return new RelayStats(
          all.stream().mapToInt(link -> link.sender().credits().inUse()).sum(),
          all.stream().mapToLong(link -> link.sender().credits().bytesInFlight()).sum(),
          all.stream().mapToInt(link -> link.sender().unreleased()).sum(),
          all.stream().mapToInt(link -> link.receiver().unanswered()).sum() + landing.waiting(),
          all.stream().mapToInt(link -> link.streams().size()).sum(),
          memories.usedBytes()
              - all.stream().mapToLong(link -> link.receiver().grants().bytes()).sum());
    });
  }

  /// Signals on the loop.
  public Mono<RelaySnapshot> snapshot() {
    return loop.call(() -> {
      SnapshotBuilder snapshot = new SnapshotBuilder(loop.nowNs());
      for (Link link : links.all()) {
        link.streams().describe(snapshot);
        link.sender().describe(snapshot);
        link.receiver().describe(snapshot);
      }
      defaultInboxes.forEach(inbox -> inbox.describe(snapshot));
      allocations.describe(snapshot, settings.self().id());
      return snapshot.toSnapshot();
    });
  }

  /// Starts closing, or brings the deadline forward. The result completes when it has closed.
  public Mono<Void> close(Duration deadline) {
    return shutdown.start(deadline);
  }

  /// Has a close end with `leave` if a peer or the GPU has not let go in time, and not with the
  /// teardown, which then follows when they have. Call it before the engine is shared.
  void lingerAfter(Mono<Void> leave) {
    shutdown.lingerAfter(leave);
  }

  /// Completes when it has closed.
  public Mono<Void> closed() {
    return shutdown.closed();
  }

  public boolean isClosing() {
    return shutdown.isRequested();
  }

  public void checkOpen() {
    shutdown.checkOpen();
  }
}
