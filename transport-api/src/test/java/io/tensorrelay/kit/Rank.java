package io.tensorrelay.kit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.kit.process.Member;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One rank of a test, inside its process. What it hands out is closed when all parts have ended.
final class Rank {
  /// A deadline for an operation that is meant to miss it.
  static final TransferOptions BRIEFLY = TransferOptions.within(Duration.ofMillis(150));

  private final Member member;
  private final Subject subject;
  private final int port;
  private final Deque<AutoCloseable> owned = new ArrayDeque<>();
  private final List<Relay> connected = new ArrayList<>();
  private final List<Relay> relays = new ArrayList<>();

  Rank(Member member, Subject subject, int port) {
    this.member = member;
    this.subject = subject;
    this.port = port;
  }

  int index() {
    return member.index();
  }

  /// The other rank of a pair.
  int peer() {
    return 1 - index();
  }

  Subject subject() {
    return subject;
  }

  /// The way to signal other ranks' processes.
  Member process() {
    return member;
  }

  /// The port of the store, which rank 0 hosts.
  int port() {
    return port;
  }

  /// The relay that was connected last.
  Relay relay() {
    return relays.getLast();
  }

  /// A builder that knows the subject, but not who or where it is.
  RelayBuilder anonymousBuilder() {
    RelayBuilder builder = Relay.builder();
    subject.options().forEach(builder::option);
    return builder
        .environment(Map.of())
        .transport(subject.transport())
        .device(subject.device())
        .timeout(member.patience())
        .connectTimeout(member.patience());
  }

  RelayBuilder builder() {
    return anonymousBuilder()
        .rendezvous("tcp://127.0.0.1:" + port)
        .rank(index())
        .worldSize(member.size());
  }

  RelayBuilder builder(Setup setup) {
    RelayBuilder builder = builder();
    setup.apply(builder, index());
    return builder;
  }

  Relay connect(RelayBuilder builder) {
    return adopt(await(builder.connect()));
  }

  /// Checks and closes this relay at the end.
  Relay adopt(Relay relay) {
    connected.add(relay);
    use(relay);
    return relay;
  }

  /// Checks this relay at the end, and leaves it open.
  void use(Relay relay) {
    relays.add(relay);
  }

  <T extends AutoCloseable> T own(T resource) {
    owned.push(resource);
    return resource;
  }

  /// Uninitialised bytes in the subject's memory.
  Tensor blank(long bytes) {
    return own(relay().allocate(DType.UINT8, Shape.of(bytes), subject.device()));
  }

  /// Bytes in the subject's memory that hold the pattern `seed`.
  Tensor tensor(long bytes, long seed) {
    return Patterns.fill(blank(bytes), seed);
  }

  Tensor tensor(DType dtype, Shape shape, long seed) {
    return Patterns.fill(own(relay().allocate(dtype, shape, subject.device())), seed);
  }

  /// Tensors with the patterns from 0 up to `count`.
  List<Tensor> tensors(int count, long bytes) {
    return IntStream.range(0, count).mapToObj(seed -> tensor(bytes, seed)).toList();
  }

  /// New handles on one tensor, for as long as they are requested.
  Flux<Tensor> endless(long bytes, long seed) {
    Tensor template = tensor(bytes, seed);
    return Flux.generate(sink -> sink.next(template.retain()));
  }

  /// The stream of this name with the other rank of a pair.
  TensorStream stream(String name) {
    return own(relay().stream(peer(), name));
  }

  Disposable serve(Function<TensorStream, Publisher<?>> handler, int maxStreams) {
    Disposable server = relay().serve(handler, maxStreams);
    own(server::dispose);
    return server;
  }

  /// Subscribes with this much demand.
  <T> Probe<T> watch(Publisher<T> publisher, long demand) {
    Probe<T> probe = own(new Probe<T>(demand, member.patience()));
    publisher.subscribe(probe);
    return probe;
  }

  /// Subscribes with unbounded demand.
  <T> Probe<T> start(Publisher<T> publisher) {
    return watch(publisher, Long.MAX_VALUE);
  }

  <T> T await(Mono<T> mono) {
    return mono.block(member.patience());
  }

  <T> List<T> awaitAll(Flux<T> flux) {
    return await(flux.collectList());
  }

  /// Subscribes, and expects nothing but this error.
  <E extends Throwable> E failure(Publisher<?> publisher, Class<E> type) {
    return start(publisher).error(type);
  }

  RelayStats stats() {
    return await(relay().stats());
  }

  void awaitStats(Consumer<RelayStats> assertions) {
    Wait.untilAsserted(() -> assertions.accept(stats()));
  }

  /// Waits until the relay has no stream and no transfer, while the test still has its tensors.
  void awaitNoTraffic() {
    awaitStats(
        stats -> assertThat(stats).isEqualTo(new RelayStats(0, 0, 0, 0, 0, stats.tensorBytes())));
  }

  void tell(String topic) {
    member.tell(topic, "");
  }

  void await(String topic) {
    member.await(topic);
  }

  void tell(String topic, Offer offer) {
    member.tell(topic, offer.toJson());
  }

  Offer awaitOffer(String topic) {
    return Offer.fromJson(member.await(topic));
  }

  void meet() {
    member.meet();
  }

  void finish() throws Exception {
    meet();
    while (!owned.isEmpty()) {
      owned.pop().close();
    }
    for (Relay relay : relays) {
      Wait.untilAsserted(() ->
          assertThat(await(relay.stats()))
              .as("what rank %d holds at the end", relay.rank())
              .isEqualTo(RelayStats.IDLE));
    }
    meet();
    awaitAll(
        Flux.fromIterable(connected).flatMap(relay -> relay.closeGracefully(member.patience())));
  }
}
