package io.tensorrelay.service;

import io.tensorrelay.RelayStats;
import java.net.InetSocketAddress;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// Serves named routes on one port, to clients that come and go. Thread-safe.
///
/// At most 2,048 callers may be in their handshake, for the connect timeout each. Further
/// connections are dropped.
public interface TensorServer extends AutoCloseable {
  static ServerBuilder builder() {
    return new ServerBuilder();
  }

  String id();

  /// Where it listens, with the port that it was given.
  InetSocketAddress address();

  /// Says whether clients may call. Running calls go on either way, and a server that drains is
  /// never ready again.
  void setReady(boolean ready);

  /// On subscription, gives up the port, sends new and queued calls elsewhere, and closes when the
  /// running ones have finished. Those left at the deadline are cancelled, as `UNAVAILABLE`. A
  /// later, shorter deadline brings that forward. It completes as [#closed()] does, and cancelling
  /// takes nothing back.
  Mono<Void> drain(Duration deadline);

  /// Completes when it has drained. Its threads keep no JVM alive, so a `main` blocks for this.
  Mono<Void> closed();

  /// What it holds, where a call is a stream.
  Mono<RelayStats> stats();

  /// Drains within [ServerBuilder#drainTimeout], and waits for that unless its thread must not
  /// block.
  @Override
  void close();
}
