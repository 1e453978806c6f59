package io.tensorrelay.reactive.ranks.store;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Deadlines;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.store.Store;
import java.net.InetAddress;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Stream;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// A store in a file that PyTorch's `FileStore` can share, or a prefixed view of one. Like that, it
/// has no queues. Unlike a [TcpStore], it blocks in `close()`.
public final class FileStore implements Store {
  private static final String ROOT = "/";
  private static final Duration POLL = Duration.ofMillis(10);

  private final StoreLog log;
  private final String prefix;

  private FileStore(StoreLog log, String prefix) {
    this.log = log;
    this.prefix = prefix;
  }

  /// Opens or makes the file. Blocks, as each request may, for up to `lockLimit`.
  public static Store open(Path path, int worldSize, Duration lockLimit) {
    return new FileStore(StoreLog.open(path, worldSize, lockLimit), ROOT);
  }

  private <T> Mono<T> call(Function<StoreLog.Access, T> action) {
    return Mono.fromCallable(() -> log.with(action)).subscribeOn(Schedulers.boundedElastic());
  }

  @Override
  public Mono<Void> set(String key, byte[] value) {
    return setAll(Map.of(key, value));
  }

  @Override
  public Mono<Void> setAll(Map<String, byte[]> values) {
    return call(
            file -> {
              values.forEach((key, value) -> file.set(prefix + key, value));
              return true;
            })
        .then();
  }

  @Override
  public Mono<Void> append(String key, byte[] value) {
    return call(
            file -> {
              byte[] old = file.values().getOrDefault(prefix + key, new byte[0]);
              file.set(
                  prefix + key,
                  ByteBuffer.allocate(old.length + value.length).put(old).put(value).array());
              return true;
            })
        .then();
  }

  @Override
  public Mono<byte[]> get(String key, Duration timeout) {
    return getAll(List.of(key), timeout).map(List::getFirst);
  }

  @Override
  public Mono<List<byte[]>> getAll(List<String> keys, Duration timeout) {
    return call(file ->
            keys.stream()
                .flatMap(key -> Stream.ofNullable(file.values().get(prefix + key)))
                .map(byte[]::clone)
                .toList())
        .repeatWhen(rounds -> rounds.delayElements(POLL))
        .filter(found -> found.size() == keys.size())
        .next()
        .transform(
            Deadlines.within(
                timeout,
                () ->
                    new RelayTimeoutException(
                        "timed out after "
                            + Timer.describe(Timer.nanos(timeout))
                            + " waiting for "
                            + keys
                            + " under '"
                            + prefix
                            + "' in "
                            + log.path(),
                        Arrival.NO)));
  }

  @Override
  public Mono<Long> add(String key, long delta) {
    return call(file -> file.add(prefix + key, delta));
  }

  @Override
  public Mono<byte[]> compareAndSet(String key, byte[] expected, byte[] desired) {
    return call(file -> {
      if (Arrays.equals(file.values().getOrDefault(prefix + key, new byte[0]), expected)) {
        file.set(prefix + key, desired);
      }
      return file.values().getOrDefault(prefix + key, expected).clone();
    });
  }

  @Override
  public Mono<Boolean> check(List<String> keys) {
    return call(file -> keys.stream().allMatch(key -> file.values().containsKey(prefix + key)));
  }

  @Override
  public Mono<Void> await(List<String> keys, Duration timeout) {
    return getAll(keys, timeout).then();
  }

  @Override
  public Mono<Boolean> delete(String key) {
    return call(file -> file.delete(prefix + key));
  }

  @Override
  public Mono<Long> keyCount() {
    return call(file -> (long) file.values().size());
  }

  @Override
  public Mono<List<String>> keys() {
    return call(file ->
        file.values().keySet().stream()
            .filter(key -> key.startsWith(prefix))
            .map(key -> key.substring(prefix.length()))
            .toList());
  }

  /// Opening the file has counted this process already.
  @Override
  public Mono<Long> checkIn() {
    return call(StoreLog.Access::users);
  }

  @Override
  public Mono<Void> push(String queue, byte[] value) {
    return noQueues();
  }

  @Override
  public Mono<byte[]> poll(String queue) {
    return noQueues();
  }

  @Override
  public Mono<byte[]> take(String queue, Duration timeout) {
    return noQueues();
  }

  @Override
  public Mono<Long> queueLength(String queue) {
    return noQueues();
  }

  private static <T> Mono<T> noQueues() {
    return Mono.error(new UnsupportedOperationException("a store in a file has no queues"));
  }

  @Override
  public Store prefixed(String more) {
    return new FileStore(log, prefix + more + "/");
  }

  /// A file tells nothing of the network.
  @Override
  public InetAddress localAddress() {
    return InetAddress.getLoopbackAddress();
  }

  @Override
  public void close() {
    if (prefix.equals(ROOT)) {
      log.close();
    }
  }
}
