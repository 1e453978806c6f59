package io.tensorrelay.internal;

import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetSocketAddress;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// Implements [Store#connect] and [StoreServer#listen]. Found through `ServiceLoader`.
public interface StoreProvider {
  Mono<Store> connect(InetSocketAddress address, Duration timeout);

  Mono<StoreServer> listen(InetSocketAddress address, boolean trustedNetwork);
}
