package io.tensorrelay.reactive.ranks.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.store.Store;
import java.net.InetAddress;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import reactor.core.publisher.Mono;

/// A store's client, or a prefixed view of one.
final class TcpStore implements Store {
  /// PyTorch's client puts this in front of every key but the count of workers.
  private static final String ROOT = "/";

  private static final String WORKERS = "init/";

  private final Connections connections;
  private final String prefix;

  TcpStore(Connections connections) {
    this(connections, ROOT);
  }

  private TcpStore(Connections connections, String prefix) {
    this.connections = connections;
    this.prefix = prefix;
  }

  @Override
  public Mono<Void> set(String key, byte[] value) {
    return connections.tell(Request.of(Opcode.SET, wire(key), value));
  }

  @Override
  public Mono<Void> setAll(Map<String, byte[]> values) {
    List<byte[]> blobs = new ArrayList<>();
    values.forEach((key, value) -> Collections.addAll(blobs, wire(key), value));
    return connections.tell(Request.of(Opcode.MULTI_SET, blobs));
  }

  @Override
  public Mono<Void> append(String key, byte[] value) {
    return connections.tell(Request.of(Opcode.APPEND, wire(key), value));
  }

  @Override
  public Mono<byte[]> get(String key, Duration timeout) {
    return getAll(List.of(key), timeout).map(List::getFirst);
  }

  @Override
  public Mono<List<byte[]>> getAll(List<String> keys, Duration timeout) {
    if (keys.isEmpty()) {
      return Mono.just(List.of());
    }
    List<byte[]> wire = wire(keys);
    Mono<List<byte[]>> read =
        connections.ask(Request.of(Opcode.MULTI_GET, wire), () -> Reply.blobs(wire.size()));
    // A key that was deleted after the wait reads as empty, so an empty value needs a second look.
    Mono<List<byte[]>> attempt =
        connections
            .await(wire)
            .then(read)
            .flatMap(values ->
                values.stream().allMatch(value -> value.length > 0)
                    ? Mono.just(values)
                    : check(keys).filter(present -> present).flatMap(_ -> read));
    return connections.within(attempt.repeat().next(), timeout, () -> describe(keys));
  }

  @Override
  public Mono<Long> add(String key, long delta) {
    return connections.ask(new Request(Opcode.ADD, List.of(wire(key)), delta), Reply::number);
  }

  @Override
  public Mono<byte[]> compareAndSet(String key, byte[] expected, byte[] desired) {
    return connections
        .ask(Request.of(Opcode.COMPARE_SET, wire(key), expected, desired), () -> Reply.blobs(1))
        .map(List::getFirst);
  }

  @Override
  public Mono<Boolean> check(List<String> keys) {
    return connections.ask(Request.of(Opcode.CHECK, wire(keys)), Reply::isZero);
  }

  @Override
  public Mono<Void> await(List<String> keys, Duration timeout) {
    return connections.within(connections.await(wire(keys)), timeout, () -> describe(keys)).then();
  }

  @Override
  public Mono<Boolean> delete(String key) {
    return connections.ask(Request.of(Opcode.DELETE, wire(key)), Reply::number).map(n -> n > 0);
  }

  @Override
  public Mono<Void> push(String queue, byte[] value) {
    return connections.tell(Request.of(Opcode.QUEUE_PUSH, wire(queue), value));
  }

  @Override
  public Mono<byte[]> poll(String queue) {
    return connections
        .ask(Request.of(Opcode.QUEUE_POP, wire(queue)), () -> Reply.countedBlobs(1))
        .filter(head -> !head.isEmpty())
        .map(List::getFirst);
  }

  @Override
  public Mono<byte[]> take(String queue, Duration timeout) {
    // Another client may get to the element first.
    Mono<byte[]> attempt = connections.await(List.of(wire(queue))).then(poll(queue));
    return connections.within(attempt.repeat().next(), timeout, () -> describe(List.of(queue)));
  }

  @Override
  public Mono<Long> queueLength(String queue) {
    return connections.ask(Request.of(Opcode.QUEUE_LENGTH, wire(queue)), Reply::number);
  }

  @Override
  public Mono<Long> keyCount() {
    return connections.ask(Request.of(Opcode.KEY_COUNT), Reply::number);
  }

  @Override
  public Mono<List<String>> keys() {
    return connections
        .ask(Request.of(Opcode.LIST_KEYS), () -> Reply.countedBlobs(Integer.MAX_VALUE))
        .map(keys ->
            keys.stream()
                .map(key -> new String(key, UTF_8))
                .filter(key -> key.startsWith(prefix))
                .map(key -> key.substring(prefix.length()))
                .toList());
  }

  @Override
  public Mono<Long> checkIn() {
    return connections.ask(
        new Request(Opcode.ADD, List.of(WORKERS.getBytes(UTF_8)), 1), Reply::number);
  }

  @Override
  public Store prefixed(String more) {
    return new TcpStore(connections, prefix + more + "/");
  }

  @Override
  public InetAddress localAddress() {
    return connections.localAddress();
  }

  @Override
  public void close() {
    if (prefix.equals(ROOT)) {
      connections.close();
    }
  }

  private byte[] wire(String key) {
    return (prefix + key).getBytes(UTF_8);
  }

  private List<byte[]> wire(List<String> keys) {
    return keys.stream().map(this::wire).toList();
  }

  private String describe(List<String> keys) {
    String first = keys.isEmpty() ? "" : prefix.substring(ROOT.length()) + keys.getFirst();
    return "key '" + first + (keys.size() > 1 ? "' and " + (keys.size() - 1) + " more in" : "' in");
  }
}
