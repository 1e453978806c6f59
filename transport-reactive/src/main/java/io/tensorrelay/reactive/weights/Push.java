package io.tensorrelay.reactive.weights;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.reactive.groups.GroupBackend;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.weights.PushProgress.Stage;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.reactive.weights.staging.Pipeline;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// One push, step by step on a thread of its own. The first failure, of anything, ends every wait.
final class Push {
  private static final Logger LOG = Loggers.getLogger(WeightPush.class);

  /// How long servers get to answer once the outcome is settled.
  private static final Duration PARTING_LIMIT = Duration.ofSeconds(5);

  /// Longer than a group takes to close, which it never does if it can start no thread.
  private static final Duration CLOSE_LIMIT = Duration.ofSeconds(15);

  /// Closing a file waits for its reads, which a stalled mount may hold for good.
  private static final Duration FILES_LIMIT = Duration.ofSeconds(1);

  private final Settings settings;
  private final Consumer<PushProgress> progress;
  private final String groupName = Settings.newGroupName();
  private final Protocol protocol;
  private final CompletableFuture<Throwable> failure = new CompletableFuture<>();
  private final Disposable.Composite onAbort = Disposables.composite();
  private volatile @Nullable Group group;
  private @Nullable StoreServer store;
  private List<Server> servers = List.of();
  private List<Load> loads = List.of();
  private long totalBytes;
  private long loadedBytes;
  private int loaded;

  Push(Settings settings, Consumer<PushProgress> progress) {
    this.settings = settings;
    this.progress = progress;
    this.protocol = settings.protocol(groupName);
  }

  /// Any thread may call it.
  void stop(String reason) {
    failure.complete(new CancellationException(reason));
  }

  /// Blocks. When it returns or throws, it has freed whatever no stalled read or driver holds,
  /// provided that the JVM can still start threads.
  void run() {
    checkNetwork();
    SafetensorsReader model = SafetensorsReader.open(settings.model());
    try {
      loads = settings.pack(model.manifest(), protocol);
      totalBytes = model.manifest().byteSize();
      GroupBuilder builder = settings.groupBuilder();
      Accelerator gpu =
          requireNonNull(GroupBackend.open(GroupSettings.of(builder).placement(), true).gpu());
      Pipeline pipeline = new Pipeline(gpu, model, loads);
      try {
        pipeline.start();
        awaitFirstBucket(pipeline);
        deliver(pipeline, builder);
      } finally {
        tidy(pipeline::close);
      }
    } finally {
      tidy(() -> close(model));
    }
  }

  /// Refuses before the GPU or a server is touched. What does not resolve fails later, by name.
  private void checkNetwork() {
    InetSocketAddress address;
    try {
      address = storeAddress();
    } catch (UncheckedIOException e) {
      return;
    }
    InetAddress host = new InetSocketAddress(address.getHostString(), 0).getAddress();
    if (host != null && !host.isAnyLocalAddress()) {
      Exposure.checkUnprotected(
          host,
          trustsNetwork(),
          "the servers know none, so whoever reaches the push's store can take the weights");
    }
  }

  private boolean trustsNetwork() {
    return GroupSettings.of(settings.groupBuilder()).linkSettings().access().trustedNetwork();
  }

  private InetSocketAddress storeAddress() {
    InetSocketAddress given = settings.rendezvous();
    return given != null ? given : facing(settings.servers().getFirst());
  }

  private static void close(SafetensorsReader model) {
    Workers closing = new Workers(Workers.THREADS);
    closing.execute(model::close);
    closing.awaitIdle(FILES_LIMIT);
  }

  /// Whoever stops a push cannot know how far it has come, and so always gets the servers' states.
  private void awaitFirstBucket(Pipeline pipeline) {
    try {
      await(pipeline.staged(0));
    } catch (CancellationException stopped) {
      throw new PushFailedException(
          stopped,
          settings.servers().stream()
              .map(uri -> new ServerReport(uri, ServerReport.State.UNCHANGED, 0, true, null))
              .toList());
    }
  }

  private void deliver(Pipeline pipeline, GroupBuilder builder) {
    ExecutorService requests = Executors.newVirtualThreadPerTaskExecutor();
    servers =
        settings.servers().stream()
            .map(uri -> new Endpoint(requests, uri, settings.apiKey(), settings.timeout()))
            .map(endpoint -> new Server(endpoint, protocol))
            .toList();
    try {
      report(Stage.CHECKED);
      onAll(Server::describe);
      Group joined = join(builder);
      report(Stage.JOINED);
      onAll(Server::pause);
      onAll(Server::flush);
      onAll(Server::begin);
      report(Stage.PAUSED);
      while (loaded < loads.size()) {
        send(pipeline, joined);
      }
      onAll(Server::end);
      onAll(Server::resume);
      report(Stage.RESUMED);
      tidy(() -> leave(joined));
    } catch (RuntimeException | Error e) {
      tidy(this::abandon);
      throw new PushFailedException(e, servers.stream().map(Server::report).toList());
    } finally {
      tidy(requests::shutdownNow);
      tidy(this::closeStore);
    }
  }

  /// Runs a step that comes after the outcome, and must not replace it.
  private static void tidy(Runnable step) {
    // The thread is the push's own, and is on its way out. An interrupt would skip the step.
    var _ = Thread.interrupted();
    try {
      step.run();
    } catch (RuntimeException | Error e) {
      LOG.warn("The push could not be ended in order", e);
    }
  }

  private void closeStore() {
    if (store != null) {
      store.close();
      var _ = store.closed().timeout(PARTING_LIMIT).onErrorComplete().block();
    }
  }

  private Group join(GroupBuilder builder) {
    InetSocketAddress address = storeAddress();
    InetAddress resolved = new InetSocketAddress(address.getHostString(), 0).getAddress();
    if (resolved != null && resolved.isAnyLocalAddress()) {
      throw new IllegalArgumentException(
          "the servers cannot dial " + address.getHostString() + ": give an address of this host");
    }
    store = requireNonNull(StoreServer.listen(address, trustsNetwork()).block());
    String host = address.getHostString();
    int port = store.address().getPort();
    int world = 1 + servers.stream().mapToInt(Server::ranks).sum();
    builder
        .peers(protocol.peers())
        .name(groupName)
        .worldSize(world)
        .rendezvous("tcp://" + (host.contains(":") ? "[" + host + "]" : host) + ":" + port)
        .hostStore(false);
    var _ = GroupSettings.of(builder);
    CompletableFuture<?> joining = start(builder.join().doOnNext(this::adopt));
    if (protocol instanceof Sglang) {
      // It needs no other rank yet, so a refusal costs the servers nothing.
      await(joining);
    }
    CompletableFuture<?> invitations =
        startAll(
            server -> server.join(new Protocol.Invitation(host, port, firstRankOf(server), world)));
    await(joining);
    Group joined = requireNonNull(group);
    if (settings.joinBarrier()) {
      await(start(joined.barrier()));
    }
    await(invitations);
    return joined;
  }

  private void adopt(Group joined) {
    group = joined;
    if (onAbort.isDisposed()) {
      joined.shutdown("the push has failed");
    }
  }

  private int firstRankOf(Server server) {
    return 1 + servers.subList(0, servers.indexOf(server)).stream().mapToInt(Server::ranks).sum();
  }

  /// A free port on the interface that leads to a server. Connecting UDP sends nothing.
  private static InetSocketAddress facing(URI server) {
    try (DatagramSocket probe = new DatagramSocket()) {
      probe.connect(
          new InetSocketAddress(InetAddress.getByName(Endpoint.url(server).getHost()), 9));
      return new InetSocketAddress(probe.getLocalAddress().getHostAddress(), 0);
    } catch (IOException e) {
      throw new UncheckedIOException("no route to " + server + ": give a rendezvous address", e);
    }
  }

  private void send(Pipeline pipeline, Group joined) {
    Load load = loads.get(loaded);
    Call call = protocol.update(load.tensors(), loaded == loads.size() - 1);
    // A server that has been asked waits in NCCL, so it is not asked before the bytes are there.
    await(pipeline.staged(loaded));
    CompletableFuture<?> replies = startAll(server -> server.update(call));
    await(start(pipeline.broadcast(loaded, joined)));
    pipeline.recycle(loaded);
    await(replies);
    loaded++;
    loadedBytes += load.bytes();
    report(Stage.LOADED);
  }

  /// Ending a communicator may wait for the other ranks, so both sides do it at once.
  private void leave(Group joined) {
    List<Mono<Void>> partings =
        servers.stream()
            .map(server ->
                server
                    .leave()
                    .doOnError(e -> LOG.warn("A server keeps the group: {}", e.getMessage()))
                    .onErrorComplete())
            .toList();
    Mono.when(partings)
        .take(PARTING_LIMIT)
        .and(joined.closeGracefully(PARTING_LIMIT))
        .block(CLOSE_LIMIT);
  }

  private void abandon() {
    onAbort.dispose();
    Group joined = group;
    Mono<Void> closed = Mono.empty();
    if (joined != null) {
      joined.shutdown("the push has failed");
      closed = joined.closeGracefully(PARTING_LIMIT);
    }
    Mono.when(servers.stream().map(Server::abandon).toList())
        .take(PARTING_LIMIT)
        .and(closed)
        .block(CLOSE_LIMIT);
  }

  private void onAll(Function<Server, Mono<?>> step) {
    await(startAll(step));
  }

  private CompletableFuture<?> startAll(Function<Server, Mono<?>> step) {
    checkNotFailed();
    return CompletableFuture.allOf(
        servers.stream()
            .map(server -> watch(server.start(step)))
            .toArray(CompletableFuture[]::new));
  }

  private CompletableFuture<?> start(Mono<?> operation) {
    CompletableFuture<?> started = operation.toFuture();
    onAbort.add(() -> started.cancel(false));
    return watch(started);
  }

  private CompletableFuture<?> watch(CompletableFuture<?> step) {
    return step.handle((_, error) -> error != null && failure.complete(unwrap(error)));
  }

  private static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException
        ? requireNonNullElse(error.getCause(), error)
        : error;
  }

  private void await(CompletableFuture<?> step) {
    CompletableFuture.anyOf(watch(step), failure).join();
    checkNotFailed();
  }

  private void checkNotFailed() {
    Throwable cause = failure.getNow(null);
    if (cause instanceof Error error) {
      // Reactor would log it before throwing it.
      throw error;
    } else if (cause != null) {
      throw Exceptions.propagate(cause);
    }
  }

  private void report(Stage stage) {
    progress.accept(new PushProgress(stage, loaded, loads.size(), loadedBytes, totalBytes));
  }
}
