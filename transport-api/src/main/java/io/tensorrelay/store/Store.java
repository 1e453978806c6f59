package io.tensorrelay.store;

import io.tensorrelay.internal.Implementation;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import reactor.core.publisher.Mono;

/// A key-value store through which ranks find each other. It speaks the protocol of PyTorch's
/// `TCPStore`, and its keys are the ones that Python sees.
///
/// Thread-safe. Publishers are cold and signal on a non-blocking thread, or on the subscriber's if
/// the outcome is known without asking. Each subscription makes a request, and cancelling does not
/// undo one that has left. A wait can be cancelled, and never holds up another request. Once the
/// server is gone, requests fail with a `PeerLostException`; after [#close()], with a
/// `RelayClosedException`. A key of more than 8,191 UTF-8 bytes, a value of more than 8 MiB, or
/// more than 131,072 keys at once is signalled as an [IllegalArgumentException].
///
/// The methods stand for PyTorch's of the same meaning: `setAll` and `getAll` for `multi_set` and
/// `multi_get`, `await` for `wait`, `compareAndSet` for `compare_set`, `push`, `poll` and `take`
/// for the queues, which PyTorch's older server lacks, and `keyCount` and `keys` for `num_keys` and
/// `list_keys`.
///
/// Requests that do not wait share one connection. Each wait has its own, and cancelling it hangs
/// up. A client does not connect again once its connection is gone, and its `PeerLostException` has
/// the peer `STORE`. The limit on a key includes its prefixes, and `append` can grow a value past
/// the limit of one request.
public interface Store extends AutoCloseable {
  /// On subscription, connects to a store. It tries again and again, so the server may start later.
  /// The subscriber closes the store, and cancelling ends the attempts.
  ///
  /// @param address which is looked up on another thread if it is unresolved
  /// @param timeout the deadline for connecting, and then for each request that takes none
  static Mono<Store> connect(InetSocketAddress address, Duration timeout) {
    return Mono.defer(() -> Implementation.get().connectStore(address, timeout));
  }

  /// Stores a value, and completes once the server has it.
  Mono<Void> set(String key, byte[] value);

  /// Stores several values in one request.
  Mono<Void> setAll(Map<String, byte[]> values);

  /// Adds bytes to the end of a value, which is made if it is absent.
  Mono<Void> append(String key, byte[] value);

  /// Waits for a key and emits its value, or fails with a `RelayTimeoutException`.
  Mono<byte[]> get(String key, Duration timeout);

  /// Waits for all of these keys, and emits their values in the same order.
  Mono<List<byte[]>> getAll(List<String> keys, Duration timeout);

  /// Adds to a counter, kept as decimal text and 0 if absent, and emits the total. The protocol's
  /// answer to a value that is no number is to drop the connection.
  Mono<Long> add(String key, long delta);

  /// Stores `desired` if the value equals `expected`, or if the key is absent and `expected` is
  /// empty. Emits the value afterwards, or `expected` if the key is still absent.
  Mono<byte[]> compareAndSet(String key, byte[] expected, byte[] desired);

  /// Emits whether all of these keys exist now. A queue exists while it is not empty.
  Mono<Boolean> check(List<String> keys);

  /// Completes once all of these keys exist, or fails with a `RelayTimeoutException`.
  Mono<Void> await(List<String> keys, Duration timeout);

  /// Removes a key, and emits whether it was there.
  Mono<Boolean> delete(String key);

  /// Adds to the tail of a queue. Queues are separate from values.
  Mono<Void> push(String queue, byte[] value);

  /// Removes and emits the head of a queue, or completes empty. If it is cancelled once the request
  /// has left, that element is lost.
  Mono<byte[]> poll(String queue);

  /// As [#poll], but waits for an element. A cancel or a timeout can lose one in the same way.
  Mono<byte[]> take(String queue, Duration timeout);

  /// Emits how many elements a queue holds.
  Mono<Long> queueLength(String queue);

  /// Emits how many values the whole server holds, whatever their prefix.
  Mono<Long> keyCount();

  /// Emits the keys that have values, in no order.
  Mono<List<String>> keys();

  /// Counts this process as a worker, and emits how many there are. A PyTorch host that was given a
  /// world size waits until each rank has done so, once.
  Mono<Long> checkIn();

  /// A view in which key `k` is this store's `prefix/k`, as with PyTorch's `PrefixStore`. It shares
  /// this store's connections, and closing it does nothing.
  Store prefixed(String prefix);

  /// The address of this host that reaches the store, and so the one that peers can reach.
  InetAddress localAddress();

  /// Closes the connections without blocking. Safe to repeat.
  @Override
  void close();
}
