package io.tensorrelay.reactive.testing;

import io.tensorrelay.internal.ClientSettings;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.shm.LocalEnd;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.service.Side;
import io.tensorrelay.reactive.service.client.Calls;
import io.tensorrelay.reactive.service.client.ReactiveClient;
import io.tensorrelay.reactive.service.client.Resolver;
import io.tensorrelay.reactive.service.server.ReactiveServer;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Function;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// Servers and their clients in one JVM, for tests. They run the real engine on host memory,
/// without sockets, and with no threads but those of blocking handlers.
///
/// Work happens on the thread that causes it, so a callback must not block. Deadlines, back-off and
/// the delay of a batch follow `StepVerifier.withVirtualTime`. Closing asserts that nothing has
/// leaked.
public final class TestServers implements AutoCloseable {
  private record Started(
      ReactiveServer server, InlineEngine engine, List<Runnable> cuts, AtomicBoolean listening) {}

  private final InlineDriver driver = new InlineDriver();
  private final Map<String, Started> servers = new ConcurrentHashMap<>();
  private final List<Started> everStarted = new CopyOnWriteArrayList<>();
  private final List<TensorClient> clients = new CopyOnWriteArrayList<>();
  private final List<InlineEngine> engines = new CopyOnWriteArrayList<>();
  private final Sinks.Many<Resolver.Resolved> pool =
      Sinks.many().replay().latestOrDefault(new Resolver.Resolved(List.of(), List.of()));

  public TestServers() {}

  /// Starts a server that is ready, and adds it to every client's pool. It may take the id of one
  /// that has gone. Settings about addresses, transports and devices are ignored.
  public synchronized TensorServer start(String id, Consumer<ServerBuilder> configure) {
    Started earlier = servers.get(id);
    if (earlier != null && earlier.listening.get()) {
      throw new IllegalStateException(
          "server '" + id + "' is still running: drain or kill it first");
    }
    ServerBuilder builder = TensorServer.builder().environment(Map.of());
    configure.accept(builder);
    ServerSettings settings = ServerSettings.of(builder.id(id));
    InlineEngine engine = newEngine(Side.SERVER, settings.common());
    Started started =
        new Started(
            new ReactiveServer(settings, engine.engine(), true, false),
            engine,
            new CopyOnWriteArrayList<>(),
            new AtomicBoolean(true));
    started.server.boundTo(addressOf(id));
    var _ = started.server.draining().subscribe(null, null, () -> started.listening.set(false));
    servers.put(id, started);
    everStarted.add(started);
    List<InetSocketAddress> addresses =
        everStarted.stream().map(each -> each.server.address()).distinct().toList();
    // Taken out first, so that clients dial it now and not after their back-off.
    publish(addresses.stream().filter(address -> !address.equals(addressOf(id))).toList());
    publish(addresses);
    return started.server;
  }

  /// A client of all the servers, those still to come too.
  public TensorClient client() {
    return client(_ -> {});
  }

  /// The same with settings of its own. Its addresses are ignored.
  public TensorClient client(Consumer<ClientBuilder> configure) {
    ClientBuilder builder = TensorClient.builder().environment(Map.of());
    configure.accept(builder);
    ClientSettings settings = ClientSettings.of(builder);
    TensorClient client =
        new ReactiveClient(
            settings,
            observers -> {
              InlineEngine engine = newEngine(Side.CLIENT, settings.common());
              return new Calls(
                  engine.engine(),
                  (address, adopt) -> dial(engine, address, adopt),
                  pool.asFlux(),
                  observers);
            },
            false);
    clients.add(client);
    return client;
  }

  /// Ends a server as if its process had died. Its calls are `UNAVAILABLE`.
  public void kill(String id) {
    Started started = find(id);
    started.listening.set(false);
    // Held still, so that it cannot say a word between two cuts.
    driver.pause(started.engine.engine().loop());
    started.cuts.forEach(Runnable::run);
    driver.resume(started.engine.engine().loop());
    var _ = started.server.drain(Duration.ZERO).subscribe();
  }

  /// Begins to drain a server, as SIGTERM would. The result completes when it has closed.
  public Mono<Void> drain(String id) {
    find(id).server.close();
    return find(id).server.closed();
  }

  /// Stops a server, as a long pause would, until [#resume]. There are no heartbeats to notice it.
  public void pause(String id) {
    driver.pause(find(id).engine.engine().loop());
  }

  public void resume(String id) {
    driver.resume(find(id).engine.engine().loop());
  }

  /// Throws an [AssertionError] if a call is still open, or a leased tensor. It names each tensor,
  /// and where that was made. Work on other threads gets a second to finish.
  public void assertNoLeaks() {
    engines.forEach(engine -> driver.resume(engine.engine().loop()));
    long startNs = System.nanoTime();
    engines.forEach(
        engine -> engine.assertIdle(engine.engine().settings().self().label(), startNs));
  }

  /// Asserts that nothing has leaked, and closes every client and server either way.
  @Override
  public void close() {
    try {
      assertNoLeaks();
    } finally {
      clients.forEach(client -> client.closeGracefully(Duration.ZERO).subscribe());
      everStarted.forEach(started -> started.server.drain(Duration.ZERO).subscribe());
    }
  }

  private Mono<Link> dial(
      InlineEngine client, InetSocketAddress address, Function<Connection, Link> adopt) {
    return Mono.fromCallable(() -> {
      Started started = find(address.getHostString());
      if (!started.listening.get()) {
        throw new ConnectException("Connection refused");
      }
      Engine server = started.engine.engine();
      LocalEnd end = LocalEnd.ofPair();
      long epoch = ThreadLocalRandom.current().nextLong(1L << 53);
      Link link =
          adopt.apply(
              client.connect(new Peer(server.settings().self(), Peer.Role.FOLLOWER, epoch), end));
      started.cuts.add(() -> client.engine().loop().execute(() -> link.lose("it was killed")));
      Connection far =
          started.engine.connect(
              new Peer(client.engine().settings().self(), Peer.Role.LEADER, epoch), end.other());
      server.loop().execute(() -> started.server.adopt(far, server.memories().newPart()));
      return link;
    });
  }

  private InlineEngine newEngine(Side side, RelaySettings settings) {
    InlineEngine engine = InlineEngine.start(side.engineOf(settings), driver);
    engines.add(engine);
    return engine;
  }

  private void publish(List<InetSocketAddress> addresses) {
    pool.tryEmitNext(new Resolver.Resolved(addresses, List.of())).orThrow();
  }

  private Started find(String id) {
    Started started = servers.get(id);
    if (started == null) {
      throw new IllegalArgumentException("there is no server '" + id + "'");
    }
    return started;
  }

  private static InetSocketAddress addressOf(String id) {
    return InetSocketAddress.createUnresolved(id, 0);
  }
}
