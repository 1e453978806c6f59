package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.Steps.tidy;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.reactive.groups.GroupBackend;
import io.tensorrelay.reactive.groups.foreign.ForeignRanks;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.weights.PushProgress.Stage;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.reactive.weights.staging.Pipeline;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Tensor;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// One push over NCCL, step by step on a thread of its own.
///
/// Each step goes to all servers at once, and the next waits for every reply. Each request has a
/// connection of its own. A server that answers 404 to opening the update is an older release, and
/// is not asked to close it.
///
/// After a failure, servers get 5 s to answer what is pending, close the update and leave the
/// group. A push closes only its own update, since another may be a live pusher's.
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
  private final Steps steps;
  private final Disposable.Composite onAbort = Disposables.composite();
  private volatile @Nullable Group group;
  private @Nullable StoreServer store;
  private List<Server> servers = List.of();
  private List<Load> loads = List.of();
  private long totalBytes;
  private long loadedBytes;
  private int loaded;

  Push(Settings settings, Steps steps, Consumer<PushProgress> progress) {
    this.steps = steps;
    this.settings = settings;
    this.progress = progress;
    this.protocol = settings.protocol(groupName);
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
      address = settings.ownAddress();
    } catch (UncheckedIOException e) {
      return;
    }
    InetAddress host = new InetSocketAddress(address.getHostString(), 0).getAddress();
    if (host != null && !host.isAnyLocalAddress()) {
      Exposure.checkUnprotected(
          host,
          settings.trustsNetwork(),
          "the servers know none, so whoever reaches the push's store can take the weights");
    }
  }

  static void close(SafetensorsReader model) {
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
    servers = settings.connect(requests, protocol);
    try {
      report(Stage.CHECKED);
      onAll(Server::describe);
      Group joined = join(builder);
      if (settings.checkLink() && protocol instanceof Sglang sglang) {
        checkLink(sglang, joined);
      }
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

  private void closeStore() {
    if (store != null) {
      store.close();
      var _ = store.closed().timeout(PARTING_LIMIT).onErrorComplete().block();
    }
  }

  private Group join(GroupBuilder builder) {
    InetSocketAddress address = settings.dialledAddress();
    store = requireNonNull(StoreServer.listen(address, settings.trustsNetwork()).block());
    String host = address.getHostString();
    int port = store.address().getPort();
    int world = 1 + servers.stream().mapToInt(Server::ranks).sum();
    builder
        .peers(protocol.peers())
        .name(groupName)
        .worldSize(world)
        .rendezvous("tcp://" + Settings.address(host, port))
        .hostStore(false);
    boolean eager = ForeignRanks.useNccl2(GroupSettings.of(builder));
    CompletableFuture<?> joining = start(builder.join().doOnNext(this::adopt));
    if (protocol instanceof Sglang && !eager) {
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

  /// SGLang's group connects at its first broadcast, which should not find a server paused.
  private void checkLink(Sglang sglang, Group joined) {
    onAll(Server::checkTakesProbes);
    try (Tensor probe = joined.allocate(Sglang.PROBE.dtype(), Sglang.PROBE.shape())) {
      CompletableFuture<?> replies = startAll(server -> server.probe(sglang.probe()));
      await(start(joined.broadcast(probe, 0)));
      await(replies);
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
    return steps.startAll(servers, step);
  }

  private CompletableFuture<?> start(Mono<?> operation) {
    CompletableFuture<?> started = operation.toFuture();
    onAbort.add(() -> started.cancel(false));
    return steps.watch(started);
  }

  private void await(CompletableFuture<?> step) {
    steps.await(step);
  }

  private void report(Stage stage) {
    progress.accept(new PushProgress(stage, loaded, loads.size(), loadedBytes, totalBytes));
  }
}
