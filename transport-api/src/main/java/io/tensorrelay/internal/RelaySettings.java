package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import javax.net.ssl.SSLContext;
import org.jspecify.annotations.Nullable;
import reactor.core.scheduler.Scheduler;

/// A [RelayBuilder]'s settings, checked and with defaults filled in.
public record RelaySettings(
    Identity identity,
    Meeting meeting,
    Access access,
    Placement placement,
    Flow flow,
    Timing timing,
    IdleStrategy idle,
    @Nullable Scheduler callbacks) {
  private static @Nullable Function<RelayBuilder, RelaySettings> reader;

  /// [RelayBuilder] hands its private method over with this, as it is initialised.
  public static void readWith(Function<RelayBuilder, RelaySettings> settings) {
    reader = settings;
  }

  /// A builder's settings as they stand, checked.
  public static RelaySettings of(RelayBuilder builder) {
    return requireNonNull(reader).apply(builder);
  }

  /// Who this rank is. The two sets are both null if it takes whatever edges its peers declare.
  public record Identity(
      String name,
      String engineId,
      int rank,
      int worldSize,
      int localRank,
      @Nullable Set<Integer> sendTo,
      @Nullable Set<Integer> receiveFrom) {}

  /// How ranks find each other: through `store` or at `address`. A world of one needs neither.
  /// Connecting waits for the `awaited` ranks, or for all if that is null. Ranks that both have a
  /// `runId` meet only if it is the same.
  public record Meeting(
      @Nullable Store store,
      @Nullable InetSocketAddress address,
      boolean hostsStore,
      @Nullable InetSocketAddress listen,
      @Nullable Set<Integer> awaited,
      String runId) {}

  /// Who may join, and how the sockets are protected.
  public record Access(@Nullable String secret, @Nullable SSLContext tls, boolean trustedNetwork) {
    /// Whether a rank may listen where other hosts reach it.
    public boolean allowsOtherHosts() {
      return secret != null || tls != null || trustedNetwork;
    }

    @Override
    public String toString() {
      return "Access[secret="
          + (secret == null ? "none" : "set")
          + ", tls="
          + (tls != null)
          + ", trustedNetwork="
          + trustedNetwork
          + "]";
    }
  }

  /// Where tensors are and how they move. A null is left for the engine to choose.
  public record Placement(
      String transport,
      @Nullable Device device,
      @Nullable Device landing,
      Path sharedMemoryDirectory,
      long poolCacheBytes,
      @Nullable Backend backend,
      Map<String, String> options) {}

  /// How much may be under way.
  public record Flow(
      int credits,
      long bytesInFlight,
      long streamBudget,
      long totalBudget,
      long maxMessageBytes,
      int retryWindow) {}

  /// How long things may take.
  public record Timing(Duration operation, Duration connect, Duration close, Duration peer) {}

  public RelaySettings withCallbacks(@Nullable Scheduler scheduler) {
    return new RelaySettings(identity, meeting, access, placement, flow, timing, idle, scheduler);
  }
}
