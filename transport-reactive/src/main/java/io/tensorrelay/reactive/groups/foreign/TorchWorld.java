package io.tensorrelay.reactive.groups.foreign;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.reactive.groups.SubgroupFactory;
import io.tensorrelay.reactive.groups.collective.LaunchQueue;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.store.Store;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Joins the groups of `torch.distributed`, making the store requests and NCCL calls that a Python
/// rank would.
final class TorchWorld implements SubgroupFactory {
  /// Above this, PyTorch hands out several ids for one communicator.
  private static final int MAX_SIZE = 128;

  private static final String DEFAULT_GROUP = "0";

  private final SharedStore shared;
  private final Store groups;
  private final boolean eager;
  private final AtomicInteger newGroups = new AtomicInteger();

  private TorchWorld(SharedStore shared, Store groups, boolean eager) {
    this.shared = shared;
    this.groups = groups;
    this.eager = eager;
  }

  /// PyTorch 2.14 takes that back end with this setting, and 2.15 unless it is 0.
  static boolean isNccl2(GroupSettings settings) {
    return "1".equals(settings.environment().get("TORCH_DIST_USE_NCCL2"));
  }

  /// Joins a default or a custom group. Blocks.
  static Group join(GroupResources resources, Attempt attempt) {
    GroupSettings settings = resources.settings();
    if (settings.size() > MAX_SIZE) {
      throw new IllegalArgumentException(
          "a group with PyTorch ranks has at most " + MAX_SIZE + " ranks, not " + settings.size());
    }
    boolean custom = settings.peers() == Peers.PYTORCH_CUSTOM;
    boolean eager = settings.peers() == Peers.PYTORCH_EAGER;
    SharedStore shared = SharedStore.open(resources, attempt);
    Store root = shared.under(settings);
    if (!(settings.meeting() instanceof GroupSettings.InStore)) {
      root = root.prefixed(custom ? settings.name() : "default_pg");
    }
    String name = custom ? settings.name() : DEFAULT_GROUP;
    Store own = TorchKeys.ofGroup(root, name);
    ReactiveGroup group =
        start(
            resources,
            attempt,
            own,
            name,
            eager,
            custom ? new Childless() : new TorchWorld(shared, own, eager));
    if (!custom) {
      var _ =
          attempt.await(
              initBarrier(settings, root, DEFAULT_GROUP).thenReturn(true),
              () -> "not every rank has reached the barrier after init");
    }
    return group;
  }

  private static ReactiveGroup start(
      GroupResources resources,
      Attempt attempt,
      Store groupStore,
      String name,
      boolean eager,
      SubgroupFactory subgroups) {
    resources.standAlone(attempt);
    Store store = TorchKeys.ofNccl(groupStore);
    CollectiveLibrary library = requireNonNull(resources.groupBackend().library());
    int rank = resources.settings().rank();
    boolean nccl2 = isNccl2(resources.settings());
    LaunchQueue whole =
        LaunchQueue.of(
            library.newCommunicator(),
            made ->
                connect(
                    resources,
                    made,
                    store,
                    nccl2 ? TorchKeys.ofWholeInNccl2(name) : TorchKeys.ofWhole(),
                    rank,
                    resources.settings().size()));
    IntFunction<LaunchQueue> pair =
        peer ->
            new LaunchQueue(
                library::newCommunicator,
                made ->
                    connect(
                        resources,
                        made,
                        store,
                        TorchKeys.ofPair(rank, peer),
                        rank < peer ? 0 : 1,
                        2),
                rank < peer ? 1 : 0);
    boolean atOnce = eager || nccl2;
    ReactiveGroup group =
        resources.start(resources.threaded(whole, atOnce ? null : pair), subgroups);
    if (atOnce) {
      group.awaitConnected(attempt);
    }
    return group;
  }

  /// The operation that needs the communicator has the deadline.
  private static void connect(
      GroupResources resources,
      Communicator communicator,
      Store store,
      String key,
      int rank,
      int size) {
    Mono<byte[]> id =
        rank == 0
            ? Mono.fromSupplier(requireNonNull(resources.groupBackend().library())::newId)
                .delayUntil(made -> store.set(key, made))
            : store.get(key, Duration.ofDays(1));
    communicator.connect(
        requireNonNull(id.takeUntilOther(resources.ended()).block(), "the group has ended"),
        rank,
        size);
  }

  @Override
  public Mono<Group> subgroup(ReactiveGroup parent, @Nullable String given, List<Integer> ranks) {
    String name = given != null ? given : String.valueOf(newGroups.incrementAndGet());
    if (given != null && given.matches("[0-9]{1,9}")) {
      // PyTorch's count has come this far too.
      newGroups.accumulateAndGet(Integer.parseInt(given), Math::max);
    }
    int rank = ranks.indexOf(parent.rank());
    GroupSettings settings = parent.resources().settings();
    Mono<Group> child;
    if (eager) {
      child =
          Splits.split(
              parent,
              name,
              rank < 0 ? Group.NO_COLOR : colorOf(ranks, settings),
              Math.max(rank, 0),
              this::share);
    } else if (rank < 0) {
      child = Mono.empty();
    } else {
      child =
          GroupResources.assemble(
              settings.child(name, rank, ranks.size(), new GroupSettings.Alone()),
              true,
              (resources, attempt) ->
                  start(
                      resources,
                      attempt,
                      TorchKeys.ofGroup(groups, name),
                      name,
                      false,
                      share(resources)));
    }
    Mono<Void> barrier = initBarrier(settings, groups, name);
    return child
        .singleOptional()
        .flatMap(made -> {
          Mono<Group> rest =
              barrier.then(Mono.justOrEmpty(made)).publishOn(Schedulers.boundedElastic());
          return made.map(group -> GroupResources.abandonUnless(group, rest)).orElse(rest);
        });
  }

  private static int colorOf(List<Integer> ranks, GroupSettings settings) {
    return isNccl2(settings) ? Collections.min(ranks) : TorchKeys.color(ranks);
  }

  private SubgroupFactory share(GroupResources child) {
    shared.shareWith(child);
    return new Childless();
  }

  @Override
  public Mono<Group> split(ReactiveGroup parent, int color, int key) {
    if (!eager) {
      throw new IllegalStateException(
          "PyTorch splits only an eager group: use subgroup, which is its new_group");
    }
    return Splits.split(parent, parent.name() + "." + color, color, key, this::share);
  }

  /// The barrier that `TORCH_DIST_INIT_BARRIER=1` puts behind each new group.
  private static Mono<Void> initBarrier(GroupSettings settings, Store store, String name) {
    if (!"1".equals(settings.environment().get("TORCH_DIST_INIT_BARRIER"))) {
      return Mono.empty();
    }
    String key = "store_based_barrier_key:" + name;
    String last = key + ":last_worker";
    return store
        .add(key, 1)
        .flatMap(
            count -> count == settings.size() ? store.set(last, new byte[] {'1'}) : Mono.empty())
        .then(store.await(List.of(last), settings.timing().connect()));
  }

  /// PyTorch makes new groups from the default one only.
  private static final class Childless implements SubgroupFactory {
    @Override
    public Mono<Group> split(ReactiveGroup parent, int color, int key) {
      return subgroup(parent, null, List.of());
    }

    @Override
    public Mono<Group> subgroup(ReactiveGroup parent, @Nullable String name, List<Integer> ranks) {
      throw new IllegalStateException("beside PyTorch ranks, only the default group has subgroups");
    }
  }
}
