package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;

/// The store servers that this process runs for its groups. Groups at one address share one, as
/// PyTorch's do. Thread-safe.
public final class HostedStores {
  private static final Duration CLOSE_LIMIT = Duration.ofMillis(500);
  private static final Map<InetSocketAddress, Hosted> HOSTED = new HashMap<>();

  private static final class Hosted {
    final StoreServer server;
    int users;

    Hosted(StoreServer server) {
      this.server = server;
    }
  }

  private HostedStores() {}

  /// Serves a store at this address until the result is run, once. Both block.
  public static Runnable serve(
      InetSocketAddress address, RelaySettings.Access access, Attempt attempt) {
    InetAddress host = attempt.resolve(address).getFirst();
    Exposure.checkRanks(host, access);
    return serve(
        address, new InetSocketAddress(host, address.getPort()), access.allowsOtherHosts());
  }

  private static synchronized Runnable serve(
      InetSocketAddress address, InetSocketAddress resolved, boolean toOtherHosts) {
    Hosted hosted =
        HOSTED.computeIfAbsent(
            resolved,
            _ -> new Hosted(requireNonNull(StoreServer.listen(address, toOtherHosts).block())));
    hosted.users++;
    return () -> release(resolved, hosted);
  }

  private static synchronized void release(InetSocketAddress address, Hosted hosted) {
    if (--hosted.users == 0) {
      HOSTED.remove(address);
      hosted.server.close();
      var _ = hosted.server.closed().timeout(CLOSE_LIMIT).onErrorComplete().block();
    }
  }
}
