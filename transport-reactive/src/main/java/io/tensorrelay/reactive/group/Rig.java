package io.tensorrelay.reactive.group;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.collective.Channel;
import io.tensorrelay.reactive.collective.Channels;
import io.tensorrelay.reactive.collective.Engine;
import io.tensorrelay.reactive.collective.HeadStart;
import io.tensorrelay.reactive.collective.Seat;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.ranks.Connector;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.reactive.engine.Allocations;
import io.tensorrelay.reactive.engine.Housekeeping;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.reactive.ranks.store.FileStore;
import io.tensorrelay.reactive.engine.transfer.Host;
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
public final class Rig {
  private static final Duration GOODBYE_LIMIT = Duration.ofSeconds(1);
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);

  private final GroupSettings settings;
  private final Equipment equipment;
  private final Deque<Runnable> toClose = new ConcurrentLinkedDeque<>();
  private final AtomicLong numbers = new AtomicLong();
  private Connector.@Nullable Members members;
  private @Nullable Allocations allocations;
  private @Nullable CopyQueue copyQueue;
  private volatile @Nullable Teardown teardown;
  private volatile boolean closed;

  private Rig(GroupSettings settings, Equipment equipment) {
    this.settings = settings;
    this.equipment = equipment;
  }

  /// On subscription, opens the back end and runs `steps`, which may block. What they set up is
  /// freed if they fail.
  public static Mono<Group> assemble(
      GroupSettings settings, boolean needsGpu, BiFunction<Rig, Attempt, Group> steps) {
    return Attempt.run(
        settings.rank(),
        settings.timing().connect(),
        attempt -> {
          checkForeignNetwork(settings, attempt);
          return build(
              settings,
              Equipment.open(settings.placement(), needsGpu),
              rig -> steps.apply(rig, attempt));
        },
        Rig::abandon);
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
      GroupSettings settings, Equipment equipment, Function<Rig, Group> steps) {
    Rig rig = new Rig(settings, equipment);
    try {
      return steps.apply(rig);
    } catch (RuntimeException | Error e) {
      if (rig.teardown != null) {
        rig.teardown.shutdown("rank " + settings.rank() + " could not join: " + e.getMessage());
      } else {
        rig.close();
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

  public Equipment equipment() {
    return equipment;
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

  /// Numbers what the ranks make together in the group's turns.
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
    allocations = new Allocations(memoryHost(linked.relay().host()), this::checkOpen);
    onClose(() -> linked.relay().closeGracefully(GOODBYE_LIMIT).block());
  }

  /// The relay stays off the GPU, or it would make an NCCL communicator for every pair.
  private Host memoryHost(Host host) {
    Accelerator gpu = equipment.gpu();
    if (gpu == null) {
      return host;
    }
    Workers workers = new Workers(Workers.THREADS);
    Memories memories =
        new Memories(
            Allocator.privateHost(gpu), gpu, host.settings().placement().poolCacheBytes(), workers);
    onClose(() -> {
      workers.execute(memories::close);
      workers.awaitIdle(FREE_LIMIT);
    });
    Host own = Host.of(host.loop(), workers, memories, host.settings(), gpu.device());
    Housekeeping.start(own);
    return own;
  }

  /// Channels with a thread of their own. See [Channels#threaded].
  public Channels threaded(Channel whole, @Nullable IntFunction<Channel> newPair) {
    return Channels.threaded(settings.name(), relay().host().settings().idle(), whole, newPair);
  }

  /// Starts the group, which owns this rig from then on.
  public ReactiveGroup start(Channels channels, Family family) {
    return start(channels, family, HeadStart.NONE);
  }

  ReactiveGroup start(Channels channels, Family family, HeadStart headStart) {
    Device device = equipment.device();
    Lease word;
    try (Tensor zero = allocations().allocate(TensorSpec.of(DType.FLOAT32, Shape.of(1)), device)) {
      word = Tensors.lease(zero.copyFrom(new float[1]), true);
    } catch (RuntimeException e) {
      channels.discard();
      throw e;
    }
    CollectiveLibrary library = equipment.library();
    Seat seat =
        new Seat(
            settings.name(),
            settings.rank(),
            settings.size(),
            device,
            settings.peers() == Peers.TENSOR_RELAY,
            settings.checked(),
            word.span(),
            headStart,
            how -> {
              if (library != null) {
                library.checkReduction(how, settings.size());
              }
            });
    Engine engine =
        new Engine(
            seat,
            relay(),
            channels,
            bytes -> allocations().allocateAsync(DType.UINT8, Shape.of(bytes), device),
            equipment.gpu(),
            settings.timing().operation());
    var _ = engine.freed().subscribe(null, null, word::close);
    Teardown ending = new Teardown(this, engine);
    teardown = ending;
    return new ReactiveGroup(this, engine, family, ending);
  }

  /// The relay that links the members, if they run TensorRelay.
  public ReactiveRelay relay() {
    return requireNonNull(members).relay();
  }

  /// What the other members call this one's host.
  String hostName() {
    return requireNonNull(members).host();
  }

  /// Where this one listens so that the other members reach it.
  InetAddress address() {
    return requireNonNull(members).address();
  }

  Allocations allocations() {
    return requireNonNull(allocations);
  }

  /// A queue on the group's GPU, for one turn at a time. It is kept, since freeing it would wait
  /// for the whole GPU.
  synchronized CopyQueue copyQueue() {
    checkOpen();
    if (copyQueue == null) {
      CopyQueue made = requireNonNull(equipment.gpu()).newCopyQueue();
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
