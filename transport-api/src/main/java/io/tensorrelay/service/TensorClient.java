package io.tensorrelay.service;

import io.tensorrelay.RelayStats;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Mono;

/// Calls a pool of servers. It connects on first use, and keeps its links up from then on.
/// Thread-safe.
///
/// Every server that it calls can read all that is in its pool.
public interface TensorClient extends TensorPool, AutoCloseable {
  /// A client with default settings. See [ClientBuilder#addresses(String...)].
  static TensorClient to(String... addresses) {
    return builder().addresses(addresses).build();
  }

  static ClientBuilder builder() {
    return new ClientBuilder();
  }

  ClientCall route(String name);

  /// On subscription, dials every server that it has no link to, and emits what it then knows of
  /// each. A name that does not resolve is listed too.
  Mono<List<Health>> health();

  /// What it holds, where a call is a stream.
  Mono<RelayStats> stats();

  /// On subscription, refuses new calls, and closes when the others have finished. Those left at
  /// the deadline end as `CANCELLED`.
  Mono<Void> closeGracefully(Duration deadline);

  /// Closes within 5 s, and waits for that unless its thread must not block.
  @Override
  void close();
}
