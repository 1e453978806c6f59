package io.tensorrelay.reactive.ranks.store;

import io.tensorrelay.reactive.engine.net.Libraries;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetSocketAddress;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// The store over TCP.
public final class TcpStores {
  private TcpStores() {}

  public static Mono<Store> connect(InetSocketAddress address, Duration timeout) {
    if (!timeout.isPositive()) {
      return Mono.error(new IllegalArgumentException("a timeout must be positive, not " + timeout));
    }
    Libraries.check();
    return Connections.open(address, timeout).map(TcpStore::new);
  }

  public static Mono<StoreServer> listen(InetSocketAddress address, boolean trustedNetwork) {
    Libraries.check();
    return TcpStoreServer.listen(address, trustedNetwork);
  }
}
