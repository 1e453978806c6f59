package io.tensorrelay;

import static io.tensorrelay.launch.Checks.cappedTimeout;
import static io.tensorrelay.launch.Checks.inRange;
import static io.tensorrelay.launch.Checks.label;
import static io.tensorrelay.launch.Checks.rankInWorld;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.Implementation;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.launch.Checks;
import io.tensorrelay.launch.Launch;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import javax.net.ssl.SSLContext;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;

/// Settings for a [Relay]. Not thread-safe.
///
/// What is not set comes from torchrun's variables: `RANK`, `WORLD_SIZE`, `LOCAL_RANK`,
/// `MASTER_ADDR` and `MASTER_PORT`.
public final class RelayBuilder {
  /// The option that names the CUDA driver's library file.
  public static final String CUDA_LIBRARY = "cuda.library";

  /// The option that names NCCL's library file.
  public static final String NCCL_LIBRARY = "nccl.library";

  /// The option that names UCX's library file, `libucp.so.0`.
  public static final String UCX_LIBRARY = "ucx.library";

  /// The option that says whether UCX is given GPU memory, `true` or `false`. By default it is over
  /// RDMA. Otherwise that memory is staged through the host.
  public static final String UCX_TAKES_GPU = "ucx.takesGpu";

  /// The environment variable that holds the shared secret, unless [#secret] is called.
  public static final String SECRET_VARIABLE = "TENSOR_RELAY_SECRET";

  /// The environment variable that, set to `1`, stands for [#trustedNetwork].
  public static final String TRUSTED_NETWORK_VARIABLE = Launch.TRUSTED_NETWORK;

  private static final int MAX_CREDITS = 4096;
  private static final int MAX_NAME_CHARS = 256;

  static {
    RelaySettings.readWith(RelayBuilder::settings);
  }

  private Map<String, String> environment = System.getenv();
  private String name = "default";
  private @Nullable String engineId;
  private @Nullable Integer rank;
  private @Nullable Integer worldSize;
  private @Nullable Set<Integer> sendTo;
  private @Nullable Set<Integer> receiveFrom;
  private @Nullable String rendezvous;
  private @Nullable Store store;
  private @Nullable Boolean hostStore;
  private @Nullable InetSocketAddress listen;
  private @Nullable String runId;
  private @Nullable Boolean trustedNetwork;
  private @Nullable Set<Integer> awaited;
  private @Nullable String secret;
  private @Nullable SSLContext tls;
  private String transport = Transport.AUTO;
  private @Nullable Device device;
  private @Nullable Device landing;
  private Path sharedMemoryDirectory = Path.of("/dev/shm");
  private long poolCacheBytes = 256L << 20;
  private @Nullable Backend backend;
  private final Map<String, String> options = new HashMap<>();
  private int credits = 128;
  private long bytesInFlight = 1L << 30;
  private long streamBudget = 1L << 30;
  private long totalBudget = 4L << 30;
  private long maxMessageBytes = 64L << 30;
  private int retryWindow = 4096;
  private Duration timeout = Duration.ofSeconds(30);
  private @Nullable Duration connectTimeout;
  private Duration closeTimeout = Duration.ofSeconds(5);
  private Duration peerTimeout = Duration.ofSeconds(15);
  private IdleStrategy idle = IdleStrategy.BACK_OFF;
  private @Nullable Scheduler callbacks;

  RelayBuilder() {}

  /// Where the store is: `tcp://host:port`, or `env://` for torchrun's variables (the default).
  public RelayBuilder rendezvous(String address) {
    this.rendezvous = address;
    return this;
  }

  /// Meets through a store that the caller owns, in place of an address.
  public RelayBuilder store(Store store) {
    this.store = store;
    return this;
  }

  /// Whether this rank runs the store. By default rank 0 does, unless torchrun's agent has one.
  public RelayBuilder hostStore(boolean host) {
    this.hostStore = host;
    return this;
  }

  /// Where to listen for peers: `HOST`, `HOST:PORT` or `[IPV6]:PORT`. By default, a free port of
  /// the address that reaches the store.
  public RelayBuilder listenOn(String address) {
    this.listen = Checks.hostAndPort("listenOn", address);
    return this;
  }

  /// Keeps this run apart from others with the same store and name. By default it is torchrun's
  /// `TORCHELASTIC_RUN_ID`. A rank whose id is empty meets those of any run.
  ///
  /// Torchrun makes an id for each launch with `--standalone`, and keeps it when it restarts the
  /// workers. On several nodes it needs `--rdzv-id`, whose default, `none`, counts as no id. To
  /// join two launches, give them the same id or `runId("")`. Runs that overlap and have no id each
  /// need their own `name` or store. An id has up to 256 characters.
  public RelayBuilder runId(String id) {
    this.runId = requireNonNull(id);
    return this;
  }

  /// Declares that whoever can reach this host may join. Without that, a [#secret] or [#tls], a
  /// rank refuses to listen off loopback, with an `IllegalArgumentException`.
  public RelayBuilder trustedNetwork(boolean trusted) {
    this.trustedNetwork = trusted;
    return this;
  }

  /// Connects as soon as these ranks have joined, and not all. The world size is then a capacity:
  /// others are linked when they come, and until then a put to one fails with a
  /// `PeerLostException`.
  ///
  /// In a world of over 16, a rank with no edge to this one is waited for only until its address is
  /// in the store, or the store is gone.
  public RelayBuilder waitFor(int... ranks) {
    this.awaited = setOf(ranks);
    return this;
  }

  /// The secret that every peer must prove before it learns anything of this rank's memory.
  public RelayBuilder secret(String secret) {
    if (secret.isEmpty()) {
      throw new IllegalArgumentException("the secret is empty");
    }
    this.secret = secret;
    return this;
  }

  /// Puts TLS on the sockets between ranks. Every rank both dials and listens, so the context needs
  /// a key, and must trust the certificates of its peers. Host names are not checked, so whoever
  /// has a certificate that the context trusts can join: trust only an authority of your own.
  public RelayBuilder tls(SSLContext context) {
    this.tls = context;
    return this;
  }

  /// Keeps relays that share a store apart. All ranks of one relay give the same name.
  public RelayBuilder name(String name) {
    this.name = label("name", name, MAX_NAME_CHARS);
    return this;
  }

  /// Names this rank in logs, errors and offers. By default `rank-N`.
  public RelayBuilder engineId(String engineId) {
    this.engineId = label("engineId", engineId, MAX_NAME_CHARS);
    return this;
  }

  public RelayBuilder rank(int rank) {
    this.rank = rank;
    return this;
  }

  public RelayBuilder worldSize(int worldSize) {
    this.worldSize = worldSize;
    return this;
  }

  /// The ranks that this one sends to, which may include itself.
  ///
  /// Once this or [#receiveFrom] is called, the rank has exactly the edges listed. With neither, it
  /// has every edge with another rank that the other does not rule out.
  public RelayBuilder sendTo(int... ranks) {
    this.sendTo = setOf(ranks);
    return this;
  }

  /// The ranks that this one receives from. See [#sendTo].
  public RelayBuilder receiveFrom(int... ranks) {
    this.receiveFrom = setOf(ranks);
    return this;
  }

  /// `auto` (the default), or `cuda-ipc`, `nccl`, `shm`, `tcp` or `ucx`, which then never falls
  /// back.
  public RelayBuilder transport(String name) {
    this.transport = requireNonNull(name);
    return this;
  }

  /// The relay's device. By default the local rank modulo the GPU count, or the host without a GPU.
  /// With the host, the relay touches no GPU unless its transport or landing device needs one.
  public RelayBuilder device(Device device) {
    this.device = device;
    return this;
  }

  /// Where received tensors land. By default, host tensors on the host and others on the relay's
  /// device.
  public RelayBuilder landOn(Device device) {
    this.landing = device;
    return this;
  }

  /// The folder for shared memory, `/dev/shm` by default.
  public RelayBuilder sharedMemoryDirectory(Path directory) {
    this.sharedMemoryDirectory = directory;
    return this;
  }

  /// How much unused memory a pool keeps when it has to grow, 256 MiB by default.
  public RelayBuilder poolCacheBytes(long bytes) {
    this.poolCacheBytes = inRange("poolCacheBytes", bytes, 0, Long.MAX_VALUE);
    return this;
  }

  /// Uses this GPU back end in place of those that `ServiceLoader` finds.
  public RelayBuilder backend(Backend backend) {
    this.backend = backend;
    return this;
  }

  /// Sets an option of the back end, such as [#NCCL_LIBRARY].
  public RelayBuilder option(String key, String value) {
    options.put(key, value);
    return this;
  }

  /// How many messages may be moving to each peer, 128 by default.
  public RelayBuilder credits(int credits) {
    this.credits = (int) inRange("credits", credits, 1, MAX_CREDITS);
    return this;
  }

  /// How many bytes may be moving to each peer, 1 GiB by default. A larger message moves alone.
  public RelayBuilder bytesInFlight(long bytes) {
    this.bytesInFlight = inRange("bytesInFlight", bytes, 1, Long.MAX_VALUE);
    return this;
  }

  /// How many received bytes may be unclosed, by default 1 GiB a stream and 4 GiB in all. A stream
  /// that holds nothing always admits one message.
  public RelayBuilder receiveBudget(long perStream, long total) {
    this.streamBudget = inRange("the budget per stream", perStream, 1, Long.MAX_VALUE);
    this.totalBudget = inRange("the total budget", total, 1, Long.MAX_VALUE);
    return this;
  }

  /// The largest tensor or message that this rank accepts, 64 GiB by default.
  public RelayBuilder maxMessageBytes(long bytes) {
    this.maxMessageBytes = inRange("maxMessageBytes", bytes, 1 << 20, Long.MAX_VALUE);
    return this;
  }

  /// How many keys of arrived puts are remembered for each peer, 4,096 by default.
  public RelayBuilder retryWindow(int keys) {
    this.retryWindow = (int) inRange("retryWindow", keys, 1, Integer.MAX_VALUE);
    return this;
  }

  /// The deadline of an operation that has none of its own, 30 s by default.
  public RelayBuilder timeout(Duration timeout) {
    this.timeout = cappedTimeout("timeout", timeout);
    return this;
  }

  /// The deadline for connecting. By default, the same as [#timeout].
  public RelayBuilder connectTimeout(Duration timeout) {
    this.connectTimeout = cappedTimeout("connectTimeout", timeout);
    return this;
  }

  /// How long `close()` lets transfers finish, 5 s by default.
  public RelayBuilder closeTimeout(Duration timeout) {
    this.closeTimeout = cappedTimeout("closeTimeout", timeout);
    return this;
  }

  /// How long a peer may be silent before it counts as lost, 15 s by default.
  public RelayBuilder peerTimeout(Duration timeout) {
    this.peerTimeout = cappedTimeout("peerTimeout", timeout);
    return this;
  }

  /// What the relay's thread does when it has no work. By default it backs off.
  public RelayBuilder idleStrategy(IdleStrategy strategy) {
    this.idle = requireNonNull(strategy);
    return this;
  }

  /// Signals subscribers on this scheduler, not on the relay's thread. Demand is not changed.
  ///
  /// Every signal and the start of every handler runs as a task there, and one subscriber's signals
  /// stay in order. A cancel interrupts a handler that is still starting, once, and never a signal.
  /// Code that blocks there for another signal needs a scheduler with threads to spare. The
  /// scheduler is not used to ask `send`'s publisher for elements, nor by `snapshot()`,
  /// `closeGracefully` or a tensor's `released()`. If it is disposed, the signals that it has
  /// dropped come on a thread of the relay's.
  public RelayBuilder callbacksOn(Scheduler scheduler) {
    this.callbacks = scheduler;
    return this;
  }

  /// Reads torchrun's variables from this map in place of the process's environment.
  public RelayBuilder environment(Map<String, String> variables) {
    this.environment = Map.copyOf(variables);
    return this;
  }

  /// On subscription, meets every rank, links to the neighbours and checks each link with a
  /// transfer. The settings are read by this call, and a bad one is signalled on the subscriber's
  /// thread. Otherwise it never blocks, and signals on a thread that may. Cancelling frees what was
  /// set up. The subscriber closes the relay.
  public Mono<Relay> connect() {
    RelaySettings settings;
    try {
      settings = settings();
    } catch (IllegalArgumentException e) {
      return Mono.error(e);
    }
    return Mono.defer(() -> Implementation.get().connect(settings));
  }

  /// Checks the settings now, and not when connecting.
  ///
  /// @throws IllegalArgumentException if one is missing, or they do not fit together
  public RelayBuilder check() {
    var _ = settings();
    return this;
  }

  private RelaySettings settings() {
    Launch launch = new Launch(environment);
    RelaySettings.Identity identity = identity(launch);
    return new RelaySettings(
        identity,
        meeting(launch, identity),
        new RelaySettings.Access(
            secret != null ? secret : launch.optional(SECRET_VARIABLE),
            tls,
            trustedNetwork != null ? trustedNetwork : launch.trustsNetwork()),
        new RelaySettings.Placement(
            transport,
            device,
            landing,
            sharedMemoryDirectory,
            poolCacheBytes,
            backend,
            Map.copyOf(options)),
        new RelaySettings.Flow(
            credits, bytesInFlight, streamBudget, totalBudget, maxMessageBytes, retryWindow),
        new RelaySettings.Timing(
            timeout,
            Objects.requireNonNullElse(connectTimeout, timeout),
            closeTimeout,
            peerTimeout),
        idle,
        callbacks);
  }

  private RelaySettings.Identity identity(Launch launch) {
    int size = worldSize != null ? worldSize : launch.number("WORLD_SIZE", "worldSize");
    int self = rank != null ? rank : launch.number("RANK", "rank");
    rankInWorld(self, size);
    boolean open = sendTo == null && receiveFrom == null;
    return new RelaySettings.Identity(
        name,
        engineId != null ? engineId : "rank-" + self,
        self,
        size,
        launch.localRank(self),
        open ? null : edges(self, size, sendTo, "send to"),
        open ? null : edges(self, size, receiveFrom, "receive from"));
  }

  private static Set<Integer> edges(int self, int size, @Nullable Set<Integer> peers, String verb) {
    Set<Integer> listed = peers == null ? Set.of() : peers;
    for (int peer : listed) {
      if (peer < 0 || peer >= size) {
        throw new IllegalArgumentException(
            "rank "
                + self
                + " cannot "
                + verb
                + " rank "
                + peer
                + ", which is out of range for world size "
                + size);
      }
    }
    return listed;
  }

  private RelaySettings.Meeting meeting(Launch launch, RelaySettings.Identity identity) {
    if (store != null && rendezvous != null) {
      throw new IllegalArgumentException("give a store or a rendezvous address, not both");
    }
    Set<Integer> waitingFor =
        awaited == null ? null : edges(identity.rank(), identity.worldSize(), awaited, "wait for");
    String run = runId != null ? runId : launch.runId();
    inRange("the length of the run's id", run.length(), 0, MAX_NAME_CHARS);
    if (store != null || (identity.worldSize() == 1 && rendezvous == null)) {
      return new RelaySettings.Meeting(store, null, false, listen, waitingFor, run);
    }
    InetSocketAddress address = launch.storeAddress(rendezvous);
    boolean hosts =
        hostStore != null ? hostStore : identity.rank() == 0 && !launch.isAgentStore(address);
    return new RelaySettings.Meeting(null, address, hosts, listen, waitingFor, run);
  }

  private static Set<Integer> setOf(int[] ranks) {
    return Arrays.stream(ranks).boxed().collect(Collectors.toUnmodifiableSet());
  }
}
