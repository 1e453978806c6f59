package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.Allocations;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.EngineSettings;
import io.tensorrelay.reactive.engine.Housekeeping;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.reactive.groups.collective.Communicators;
import io.tensorrelay.reactive.groups.collective.GroupInfo;
import io.tensorrelay.reactive.groups.collective.LaunchQueue;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import io.tensorrelay.reactive.groups.collective.ReceiveDelay;
import io.tensorrelay.reactive.ranks.Connector;
import io.tensorrelay.reactive.ranks.Ranks;
import io.tensorrelay.reactive.ranks.store.FileStore;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.net.InetAddress;
import java.time.Duration;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/// What one group is built from and must give back: its store, its relay and its memory.
///
/// One thread builds it, step by step. After that it is only read, and closed.
public final class GroupResources {
  private static final Duration GOODBYE_LIMIT = Duration.ofSeconds(1);
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);

  private final GroupSettings settings;
  private final GroupBackend groupBackend;
  private final Deque<Runnable> toClose = new ConcurrentLinkedDeque<>();
  private final AtomicLong numbers = new AtomicLong();
  private Connector.@Nullable Members members;
  private @Nullable Allocations allocations;
  private @Nullable CopyQueue copyQueue;
  private volatile @Nullable Teardown teardown;
  private volatile boolean closed;

  private GroupResources(GroupSettings settings, GroupBackend groupBackend) {
    this.settings = settings;
    this.groupBackend = groupBackend;
  }

  /// On subscription, opens the back end and runs `steps`, which may block. What they set up is
  /// freed if they fail.
  public static Mono<Group> assemble(
      GroupSettings settings, boolean needsGpu, BiFunction<GroupResources, Attempt, Group> steps) {
    return Attempt.run(
        Ranks.label(settings.rank()),
        settings.timing().connect(),
        attempt -> {
          checkForeignNetwork(settings, attempt);
          return build(
              settings,
              GroupBackend.open(settings.placement(), needsGpu),
              resources -> steps.apply(resources, attempt));
        },
        GroupResources::abandon);
  }

  private static void checkForeignNetwork(GroupSettings settings, Attempt attempt) {
    if (settings.peers() == Peers.TENSOR_RELAY) {
      return;
    }
    List<InetAddress> hosts =
        switch (settings.meeting()) {
          case GroupSettings.AtAddress at -> attempt.resolve(at.address());
          case GroupSettings.InStore(Store store) -> List.of(store.localAddress());
          default -> List.of();
        };
    if (Addresses.leadOffLoopback(hosts)
        || (settings.meeting() instanceof GroupSettings.AtAddress at && at.hosts())) {
      Exposure.checkUnprotected(
          hosts.getFirst(),
          settings.linkSettings().access().trustedNetwork(),
          "peers "
              + settings.peers()
              + " know none, so whoever reaches their store can join the group");
    }
  }

  /// As [#assemble], on this thread.
  public static Group build(
      GroupSettings settings, GroupBackend groupBackend, Function<GroupResources, Group> steps) {
    GroupResources resources = new GroupResources(settings, groupBackend);
    try {
      return steps.apply(resources);
    } catch (RuntimeException | Error e) {
      if (resources.teardown != null) {
        resources.teardown.shutdown(
            "rank " + settings.rank() + " could not join: " + e.getMessage());
      } else {
        resources.close();
      }
      throw e;
    }
  }

  public static void abandon(Group group) {
    group.shutdown("rank " + group.rank() + " cancelled its joining");
  }

  /// Shuts a new group down unless `steps`, the rest of its joining, reach their subscriber. A
  /// cancel after that is meant for the subscriber's own work.
  public static <T> Mono<T> abandonUnless(Group group, Mono<T> steps) {
    return Mono.defer(() -> {
      AtomicBoolean handedOver = new AtomicBoolean();
      return steps
          .doOnSuccess(_ -> handedOver.set(true))
          .doOnError(error ->
              group.shutdown("rank " + group.rank() + " could not join: " + error.getMessage()))
          .doOnCancel(() -> {
            if (!handedOver.get()) {
              abandon(group);
            }
          });
    });
  }

  public GroupSettings settings() {
    return settings;
  }

  public GroupBackend groupBackend() {
    return groupBackend;
  }

  /// Runs `action`, which may block, when the group closes. The latest runs first.
  public void onClose(Runnable action) {
    toClose.push(action);
  }

  /// As [#onClose], unless the result is disposed before. Any thread may call it.
  public Disposable whileOpen(Runnable action) {
    onClose(action);
    if (closed && toClose.remove(action)) {
      action.run();
    }
    return () -> toClose.remove(action);
  }

  /// Numbers what the ranks make together in exclusive operations.
  public long nextNumber() {
    return numbers.incrementAndGet();
  }

  /// Serves the store at this address, if that falls to this rank.
  public void host(GroupSettings.AtAddress at, Attempt attempt) {
    if (at.hosts()) {
      onClose(HostedStores.serve(at.address(), settings.linkSettings().access(), attempt));
    }
  }

  public Store open(GroupSettings.InFile file) {
    Store store = FileStore.open(file.path(), settings.size(), settings.timing().connect());
    onClose(store::close);
    return store;
  }

  /// Makes a relay with no links, for its loop, where the peers run something else.
  public void standAlone(Attempt attempt) {
    link("", 0, 1, new RelaySettings.Meeting(null, null, false, null, null, ""), attempt);
  }

  /// Links every two members.
  void link(String nonce, RelaySettings.Meeting meeting, Attempt attempt) {
    link(nonce, settings.rank(), settings.size(), meeting, attempt);
  }

  private void link(
      String nonce, int rank, int size, RelaySettings.Meeting meeting, Attempt attempt) {
    RelaySettings chosen = settings.linkSettings();
    String scope = nonce.isEmpty() ? settings.prefix() : nonce;
    Set<Integer> edges = size == 1 ? Set.of() : null;
    Connector.Members linked =
        Connector.connectFixed(
            new RelaySettings(
                new RelaySettings.Identity(
                    "group/" + scope + "/" + settings.name(),
                    settings.name() + "-" + settings.rank(),
                    rank,
                    size,
                    rank,
                    edges,
                    edges),
                new RelaySettings.Meeting(
                    meeting.store(),
                    meeting.address(),
                    false,
                    chosen.meeting().listen() != null
                        ? chosen.meeting().listen()
                        : meeting.listen(),
                    null,
                    // A unique id already keeps its group apart.
                    nonce.isEmpty() ? chosen.meeting().runId() : ""),
                chosen.access(),
                chosen.placement(),
                chosen.flow(),
                chosen.timing(),
                chosen.idle(),
                null),
            attempt);
    members = linked;
    allocations = allocationsBeside(linked.relay().engine());
    onClose(() -> linked.relay().closeGracefully(GOODBYE_LIMIT).block());
  }

  /// The relay stays off the GPU, or it would make an NCCL communicator for every pair.
  private Allocations allocationsBeside(Engine engine) {
    Accelerator gpu = groupBackend.gpu();
    if (gpu == null) {
      return newAllocations(engine, engine.memories(), Workers.THREADS);
    }
    Workers workers = new Workers(Workers.THREADS);
    Memories memories =
        new Memories(
            Allocator.privateHost(gpu),
            gpu,
            engine.settings().placement().poolCacheBytes(),
            workers);
    onClose(() -> {
      workers.execute(memories::close);
      workers.awaitIdle(FREE_LIMIT);
    });
    Housekeeping.start(engine.loop(), memories::tick);
    return newAllocations(engine, memories, workers);
  }

  private Allocations newAllocations(Engine engine, Memories memories, Executor workers) {
    EngineSettings shared = engine.settings();
    return new Allocations(
        memories, workers, shared.timing().operation(), shared.hop(), this::checkOpen);
  }

  /// Communicators with a thread of their own. See [Communicators#threaded].
  public Communicators threaded(LaunchQueue whole, @Nullable IntFunction<LaunchQueue> newPair) {
    return Communicators.threaded(settings.name(), settings.linkSettings().idle(), whole, newPair);
  }

  /// Starts the group, which owns these resources from then on.
  public ReactiveGroup start(Communicators communicators, SubgroupFactory subgroups) {
    return start(communicators, subgroups, ReceiveDelay.NONE);
  }

  ReactiveGroup start(
      Communicators communicators, SubgroupFactory subgroups, ReceiveDelay receiveDelay) {
    Device device = groupBackend.device();
    Lease word;
    try (Tensor zero = allocate(TensorSpec.of(DType.FLOAT32, Shape.of(1)))) {
      word = Tensors.lease(zero.copyFrom(new float[1]), true);
    } catch (RuntimeException e) {
      communicators.discard();
      throw e;
    }
    CollectiveLibrary library = groupBackend.library();
    GroupInfo info =
        new GroupInfo(
            settings.name(),
            settings.rank(),
            settings.size(),
            device,
            settings.peers() == Peers.TENSOR_RELAY,
            settings.checked(),
            word.span(),
            receiveDelay,
            how -> {
              if (library != null) {
                library.checkReduction(how, settings.size());
              }
            });
    OperationQueue operationQueue =
        new OperationQueue(
            info,
            loop(),
            relay(),
            communicators,
            bytes -> allocateAsync(DType.UINT8, Shape.of(bytes)),
            groupBackend.gpu(),
            settings.timing().operation());
    var _ = operationQueue.freed().subscribe(null, null, word::close);
    Teardown ending = new Teardown(this::close, operationQueue);
    teardown = ending;
    return new ReactiveGroup(this, operationQueue, subgroups, ending);
  }

  /// The relay that links the members, if they run TensorRelay.
  public Relay relay() {
    return requireNonNull(members).relay();
  }

  public Loop loop() {
    return requireNonNull(members).relay().engine().loop();
  }

  /// Completes once that member has exited or left.
  public Mono<Void> linkEnded(int rank) {
    return Mono.defer(
        requireNonNull(requireNonNull(members).relay().neighbours().find(rank))::ended);
  }

  /// What the other members call this one's host.
  String hostName() {
    return requireNonNull(members).host();
  }

  /// Where this one listens so that the other members reach it.
  InetAddress address() {
    return requireNonNull(members).address();
  }

  Tensor allocate(TensorSpec spec) {
    return requireNonNull(allocations).allocate(spec, groupBackend.device());
  }

  Mono<Tensor> allocateAsync(DType dtype, Shape shape) {
    return requireNonNull(allocations).allocateAsync(dtype, shape, groupBackend.device());
  }

  Tensor wrap(long deviceAddress, TensorSpec spec, Runnable onRelease) {
    return requireNonNull(allocations).wrap(deviceAddress, spec, onRelease);
  }

  /// A queue on the group's GPU, for one exclusive operation at a time. It is kept, since freeing
  /// it would wait for the whole GPU.
  synchronized CopyQueue copyQueue() {
    checkOpen();
    if (copyQueue == null) {
      CopyQueue made = requireNonNull(groupBackend.gpu()).newCopyQueue();
      onClose(() -> Workers.THREADS.execute(made::close));
      copyQueue = made;
    }
    return copyQueue;
  }

  /// Completes when the group has ended, for whatever reason.
  public Mono<Void> ended() {
    return requireNonNull(teardown).ended().onErrorComplete();
  }

  private void checkOpen() {
    if (closed) {
      throw new RelayClosedException("group '" + settings.name() + "' is closed", Arrival.NO);
    }
  }

  /// Blocks.
  void close() {
    closed = true;
    for (Runnable action; (action = toClose.poll()) != null; ) {
      Loop.guarded(action);
    }
  }
}
