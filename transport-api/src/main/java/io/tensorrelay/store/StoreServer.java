package io.tensorrelay.store;

import java.net.InetSocketAddress;
import reactor.core.publisher.Mono;

/// Serves a [Store] from memory, to Java and PyTorch clients. The protocol has no authentication,
/// so whoever can reach the address can read and write every key.
public interface StoreServer extends AutoCloseable {
  /// On subscription, binds this address and no other. Port 0 takes a free one. A port that is
  /// taken, or an address that is not this host's, is a `RejectedException` at once. It signals on
  /// a non-blocking thread. The subscriber closes the server, unless it has cancelled.
  static Mono<StoreServer> listen(InetSocketAddress address) {
    return Mono.defer(() -> StoreProviders.first().listen(address));
  }

  /// The address that is bound, with its real port.
  InetSocketAddress address();

  /// Completes when the server has closed, and its port can be bound again. Subscribing and
  /// cancelling change nothing. It signals on the server's thread, or the subscriber's once it has
  /// closed.
  Mono<Void> closed();

  /// Stops listening and drops every client, without blocking. Safe to repeat.
  @Override
  void close();
}
