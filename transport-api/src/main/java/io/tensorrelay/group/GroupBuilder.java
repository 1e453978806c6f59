package io.tensorrelay.group;

import static io.tensorrelay.launch.Checks.cappedTimeout;
import static io.tensorrelay.launch.Checks.label;
import static io.tensorrelay.launch.Checks.rankInWorld;
import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.Implementation;
import io.tensorrelay.launch.Launch;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Settings for a [Group]. Not thread-safe.
///
/// Give at most one of [#rendezvous], [#store], [#through] and [#uniqueId]. What is not set comes
/// from torchrun's variables, as for a relay.
public final class GroupBuilder {
  private static final int MAX_NAME_CHARS = 120;
  private static final Duration ID_EXPIRY = Duration.ofMinutes(30);

  static {
    GroupSettings.readWith(GroupBuilder::settings);
  }

  private final Map<String, String> options = new HashMap<>();
  private Map<String, String> environment = System.getenv();
  private String name = "default";
  private String prefix = "";
  private @Nullable Integer rank;
  private @Nullable Integer size;
  private @Nullable String rendezvous;
  private @Nullable Boolean hostStore;
  private @Nullable Store store;
  private @Nullable Group parent;
  private @Nullable String uniqueId;
  private Peers peers = Peers.TENSOR_RELAY;
  private boolean checked = true;
  private @Nullable String backendName;
  private @Nullable Backend backend;
  private @Nullable Device device;
  private Duration timeout = Duration.ofSeconds(60);
  private @Nullable Duration connectTimeout;
  private Duration closeTimeout = Duration.ofSeconds(5);
  private Consumer<RelayBuilder> links = _ -> {};

  GroupBuilder() {}

  /// Keeps groups that share a store apart. All ranks of one group give the same name.
  public GroupBuilder name(String name) {
    this.name = label("name", name, MAX_NAME_CHARS);
    return this;
  }

  /// Puts the group's keys under `prefix/`, as PyTorch's `PrefixStore` does.
  public GroupBuilder prefix(String prefix) {
    this.prefix = label("prefix", prefix, MAX_NAME_CHARS);
    return this;
  }

  public GroupBuilder rank(int rank) {
    this.rank = rank;
    return this;
  }

  public GroupBuilder worldSize(int size) {
    this.size = size;
    return this;
  }

  /// `env://` (the default), `tcp://HOST:PORT` or `file:///PATH`.
  ///
  /// A rendezvous in a file is deleted by the last rank to close. Across hosts, it also needs
  /// `listenOn` in [#links].
  public GroupBuilder rendezvous(String address) {
    this.rendezvous = address;
    return this;
  }

  /// Whether this rank runs the store. By default rank 0 does, unless torchrun's agent has one.
  public GroupBuilder hostStore(boolean host) {
    this.hostStore = host;
    return this;
  }

  /// Meets through a store that the caller owns.
  public GroupBuilder store(Store store) {
    this.store = store;
    return this;
  }

  /// Meets over the links of a group of TensorRelay ranks, all of which join. Ranks are the
  /// parent's unless they are set.
  public GroupBuilder through(Group parent) {
    this.parent = parent;
    return this;
  }

  /// Meets by bytes from [#newUniqueId] or, with other peers, by the id of their NCCL. An id serves
  /// one group.
  public GroupBuilder uniqueId(byte[] id) {
    this.uniqueId = Base64.getEncoder().encodeToString(id);
    return this;
  }

  /// What the other ranks run, TensorRelay by default.
  public GroupBuilder peers(Peers peers) {
    this.peers = requireNonNull(peers);
    return this;
  }

  /// Whether TensorRelay ranks compare each collective before they start it, as by default.
  ///
  /// In a checked group:
  ///
  /// - If one rank refuses its collective, for a bad argument, a disabled scope or a full queue,
  ///   the others' parts fail with `PeerCancelledException`, which gives the reason, and the group
  ///   goes on.
  /// - If it refuses its send or receive, the counterpart fails with `MismatchException`. One with
  ///   no valid peer, or in a batch that is too large, takes no place in the order.
  /// - If the function that fills a batch throws, the group is aborted, since nobody knows what the
  ///   batch held.
  /// - The others hear of a cancelled collective in order, behind this rank's earlier operations,
  ///   and their timeouts run until then.
  ///
  /// In an unchecked group, whatever a rank refuses takes no place in the order, and a cancelled
  /// collective runs. Sends and receives are still compared and paired. A collective waits for this
  /// rank's earlier sends and receives to be paired, and a batch that has a collective is posted as
  /// it is, without tags. As in NCCL, a send and its receive must lie between the same two
  /// collectives, or the ranks wait until the timeout.
  public GroupBuilder checked(boolean checked) {
    this.checked = checked;
    return this;
  }

  /// `nccl`, `host`, or the name that another back end gives its collectives. By default `nccl`, or
  /// `host` without a GPU.
  public GroupBuilder backend(String name) {
    this.backendName = requireNonNull(name);
    return this;
  }

  /// Uses this GPU back end in place of those that `ServiceLoader` finds.
  public GroupBuilder backend(Backend backend) {
    this.backend = backend;
    return this;
  }

  /// Sets an option of the back end, such as [RelayBuilder#NCCL_LIBRARY].
  ///
  /// `nccl` also has these:
  ///
  /// - `nccl.minCTAs`, `nccl.maxCTAs` and `nccl.trafficClass`, as in `ncclConfig_t`.
  /// - `nccl.compose` = `true` makes all-to-all of sends and receives, as is done anyway before
  ///   NCCL 2.28.3.
  /// - `nccl.headStartMicros`, 350 by default, is how long a rank holds back an agreed operation
  ///   that only receives, from a sender on its own GPU. Set it to 0 under MPS, where processes run
  ///   at once.
  public GroupBuilder option(String key, String value) {
    options.put(key, value);
    return this;
  }

  /// The group's device. By default the local rank modulo the GPU count.
  public GroupBuilder device(Device device) {
    this.device = device;
    return this;
  }

  /// The deadline of an operation that has none of its own, 60 s by default.
  public GroupBuilder timeout(Duration timeout) {
    this.timeout = cappedTimeout("timeout", timeout);
    return this;
  }

  /// The deadline for joining. By default, the same as [#timeout].
  public GroupBuilder connectTimeout(Duration timeout) {
    this.connectTimeout = cappedTimeout("connectTimeout", timeout);
    return this;
  }

  /// How long `close()` lets operations finish, 5 s by default.
  public GroupBuilder closeTimeout(Duration timeout) {
    this.closeTimeout = cappedTimeout("closeTimeout", timeout);
    return this;
  }

  /// Sets up the relay that links the members: its secret, TLS, listening address, peer timeout,
  /// transport, idle strategy and flow. The group itself sets who meets whom, and where.
  public GroupBuilder links(Consumer<RelayBuilder> settings) {
    this.links = links.andThen(settings);
    return this;
  }

  /// Declares that whoever can reach this host may join. Off loopback, TensorRelay ranks need this,
  /// or a secret or TLS in [#links]. Other [#peers] know no secret, and so always need this.
  public GroupBuilder trustedNetwork(boolean trusted) {
    return links(relay -> relay.trustedNetwork(trusted));
  }

  /// Reads torchrun's variables from this map in place of the process's environment.
  public GroupBuilder environment(Map<String, String> variables) {
    this.environment = Map.copyOf(variables);
    return this;
  }

  /// On subscription, makes an id for the caller to carry to every rank's [#uniqueId].
  ///
  /// Between TensorRelay ranks it leads to a store that this process serves on `host` until the
  /// group has met, for 30 minutes at most. With other peers it is NCCL's, which picks an address.
  /// It may signal on a non-blocking thread, and cancelling does not stop a store that has started.
  public Mono<byte[]> newUniqueId(String host) {
    return peers == Peers.TENSOR_RELAY
        ? checkedFirst(
            () -> GroupSettings.linkSettings(environment, links, timeout).access(),
            access -> Implementation.get().newMeetingId(host, access, ID_EXPIRY))
        : checkedFirst(
            () -> placement(rank == null ? 0 : rank),
            placement -> Implementation.get().newLibraryId(placement));
  }

  /// On subscription, meets the other ranks. The settings are read by this call, and a bad one is
  /// signalled on the subscriber's thread. It never blocks, and emits on a thread that may. The
  /// subscriber closes the group. Cancelling frees what was set up.
  public Mono<Group> join() {
    return checkedFirst(this::settings, settings -> Implementation.get().join(settings));
  }

  private GroupSettings settings() {
    Launch launch = new Launch(environment);
    int count =
        size != null
            ? size
            : parent != null ? parent.size() : launch.number("WORLD_SIZE", "worldSize");
    int self = rank != null ? rank : parent != null ? parent.rank() : launch.number("RANK", "rank");
    rankInWorld(self, count);
    return new GroupSettings(
        name,
        self,
        count,
        meeting(launch, self, count),
        prefix,
        peers,
        checked,
        placement(self),
        new GroupSettings.Timing(
            timeout, requireNonNullElse(connectTimeout, timeout), closeTimeout),
        environment,
        links);
  }

  private GroupSettings.Placement placement(int self) {
    return new GroupSettings.Placement(
        backendName, backend, device, new Launch(environment).localRank(self), Map.copyOf(options));
  }

  private GroupSettings.Meeting meeting(Launch launch, int self, int count) {
    if (Stream.of(rendezvous, store, parent, uniqueId).filter(Objects::nonNull).count() > 1) {
      throw new IllegalArgumentException(
          "give only one of a rendezvous address, a store, a group to meet through and a unique id");
    }
    if (store != null) {
      return new GroupSettings.InStore(store);
    }
    if (parent != null) {
      return new GroupSettings.Through(parent);
    }
    if (uniqueId != null) {
      return new GroupSettings.ById(uniqueId);
    }
    if (rendezvous == null && count == 1) {
      return new GroupSettings.Alone();
    }
    if (rendezvous != null && !rendezvous.matches("env://|tcp://.*")) {
      if (!rendezvous.startsWith("file:///")) {
        throw new IllegalArgumentException(
            "'"
                + rendezvous
                + "' is not a rendezvous address: use env://, tcp://HOST:PORT or file:///PATH");
      }
      return new GroupSettings.InFile(Path.of(rendezvous.substring("file://".length())));
    }
    InetSocketAddress address = launch.storeAddress(rendezvous);
    return new GroupSettings.AtAddress(
        address, hostStore != null ? hostStore : self == 0 && !launch.isAgentStore(address));
  }

  /// Reads the builder now, and signals a bad setting.
  private static <S, T> Mono<T> checkedFirst(Supplier<S> settings, Function<S, Mono<T>> start) {
    try {
      S read = settings.get();
      return Mono.defer(() -> start.apply(read));
    } catch (IllegalArgumentException e) {
      return Mono.error(e);
    }
  }
}
