package io.tensorrelay.store;

import io.tensorrelay.internal.Implementation;
import io.tensorrelay.launch.Launch;
import java.net.InetSocketAddress;
import reactor.core.publisher.Mono;

/// Serves a [Store] from memory, to Java and PyTorch clients. The protocol has no authentication,
/// so whoever can reach the address can read and write every key.
///
/// It holds up to 1 GiB, or a quarter of its heap if that is less, counting unfinished requests
/// beyond 16 KiB a client. The protocol has no error replies. The server drops a client that passes
/// a limit, sends an unknown request, or adds to a value that is no number, and logs why at level
/// INFO. Other clients carry on. It also answers the barrier request of newer PyTorch clients.
public interface StoreServer extends AutoCloseable {
  /// As [#listen(InetSocketAddress, boolean)], on a network that is trusted if
  /// `TENSOR_RELAY_TRUSTED_NETWORK` is `1`.
  static Mono<StoreServer> listen(InetSocketAddress address) {
    return listen(address, new Launch(System.getenv()).trustsNetwork());
  }

  /// On subscription, binds this address. Port 0 takes a free one. A port that is taken, or an
  /// address that is not this host's, is a `RejectedException` at once. It signals on a
  /// non-blocking thread. The subscriber closes the server, unless it has cancelled.
  ///
  /// Without `trustedNetwork`, an address off loopback is an `IllegalArgumentException`. With it, a
  /// name other than `localhost` that resolves to loopback, as a Debian host's own does, stands for
  /// every interface.
  static Mono<StoreServer> listen(InetSocketAddress address, boolean trustedNetwork) {
    return Mono.defer(() -> Implementation.get().serveStore(address, trustedNetwork));
  }

  /// The address that was given, resolved and with its real port.
  InetSocketAddress address();

  /// Completes when the server has closed, and its port can be bound again. Subscribing and
  /// cancelling change nothing. It signals on the server's thread, or the subscriber's once it has
  /// closed.
  Mono<Void> closed();

  /// Stops listening and drops every client, without blocking. Safe to repeat.
  @Override
  void close();
}
