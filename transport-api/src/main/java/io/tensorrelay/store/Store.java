package io.tensorrelay.store;

import java.net.InetAddress;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// A key-value store through which ranks find each other.
public interface Store extends AutoCloseable {
  /// Stores a value, and completes once the server has it.
  Mono<Void> set(String key, byte[] value);

  /// Waits for a key and emits its value, or fails with a `RelayTimeoutException`.
  Mono<byte[]> get(String key, Duration timeout);

  /// Removes a key, and emits whether it was there.
  Mono<Boolean> delete(String key);

  /// The address of this host that reaches the store, and so the one that peers can reach.
  InetAddress localAddress();

  /// Closes the connections without blocking. Safe to repeat.
  @Override
  void close();
}
