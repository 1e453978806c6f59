package io.tensorrelay.reactive.ranks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.Allocations;
import io.tensorrelay.reactive.engine.Closing;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.stream.Publishers;
import io.tensorrelay.reactive.engine.stream.StreamTable;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The application's view of a relay. It checks arguments, finds the rank's link, and passes work
/// to the engine.
public final class ReactiveRelay implements Relay {

  private final RelaySettings settings;
  private final RelaySettings.Identity identity;
  private final Engine engine;
  private final Publishers publishers;
  private final Allocations allocations;
  private final Neighbours neighbours;
  private final boolean threaded;
  private volatile TensorSink onlyDestination;

  /// Makes a relay without links.
  ///
  /// @param threaded whether its loop has a thread of its own, which `close()` can wait for
  public ReactiveRelay(RelaySettings settings, Engine engine, boolean threaded) {
    this.settings = settings;
    this.identity = settings.identity();
    this.engine = engine;
    this.publishers = engine.publishers();
    this.allocations = engine.allocations();
    this.neighbours = new Neighbours(identity, engine);
    this.threaded = threaded;
    this.onlyDestination = sink(neighbours::onlyDestination);
    neighbours.onChange(() -> onlyDestination = sink(neighbours::onlyDestination));
  }

  public RelaySettings settings() {
    return settings;
  }

  public Engine engine() {
    return engine;
  }

  public Neighbours neighbours() {
    return neighbours;
  }

  @Override
  public int rank() {
    return identity.rank();
  }

  @Override
  public int worldSize() {
    return identity.worldSize();
  }

  @Override
  public String engineId() {
    return identity.engineId();
  }

  @Override
  public Device device() {
    return engine.device();
  }

  @Override
  public List<Integer> destinations() {
    return neighbours.destinations();
  }

  @Override
  public List<Integer> sources() {
    return neighbours.sources();
  }

  @Override
  public Transport transport(int peer, Device memory) {
    Neighbours.Neighbour neighbour = neighbours.neighbour(peer);
    Link link = neighbour.link();
    return link != null
        ? link.transportOf(memory)
        : new Transport("none", String.valueOf(neighbour.absent(Arrival.NO).getMessage()));
  }

  @Override
  public TensorSink to(int peer) {
    return sink(() -> neighbours.destination(peer));
  }

  @Override
  public TensorSource from(int peer) {
    try {
      Neighbours.Neighbour source = neighbours.source(peer);
      return publishers.source(delivery -> delivery.attach(List.of(source.inbox())));
    } catch (IllegalArgumentException e) {
      return new Misaddressed(String.valueOf(e.getMessage()));
    }
  }

  @Override
  public Mono<Completion> put(Tensor tensor, TransferOptions options) {
    return onlyDestination.put(tensor, options);
  }

  @Override
  public Mono<Completion> put(Message message, TransferOptions options) {
    return onlyDestination.put(message, options);
  }

  @Override
  public Mono<Completion> lend(Tensor tensor, TransferOptions options) {
    return onlyDestination.lend(tensor, options);
  }

  @Override
  public Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options) {
    return onlyDestination.send(tensors, options);
  }

  @Override
  public Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options) {
    return onlyDestination.sendMessages(messages, options);
  }

  @Override
  public Flux<Tensor> receive() {
    return allSources().receive();
  }

  @Override
  public Flux<Tensor> borrow() {
    return allSources().borrow();
  }

  @Override
  public Flux<Message> messages() {
    return allSources().messages();
  }

  @Override
  public Flux<Offer> offers() {
    return allSources().offers();
  }

  @Override
  public Tensor allocate(DType dtype, Shape shape, Device device) {
    return allocations.allocate(TensorSpec.of(dtype, shape), device);
  }

  @Override
  public Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device) {
    return allocations.allocateAsync(dtype, shape, device);
  }

  @Override
  public Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease) {
    return allocations.wrap(deviceAddress, TensorSpec.of(dtype, shape), onRelease);
  }

  @Override
  public Mono<Completion> get(Offer offer, List<Tensor> destinations, TransferOptions options) {
    return publishers.get(
        () -> sourceOf(offer).requireLink().receiver().fetches(), offer, destinations, options);
  }

  @Override
  public void reject(Offer offer, String reason) {
    requireNonNull(reason);
    Link link = sourceOf(offer).link();
    if (link != null) {
      engine.loop().execute(() -> link.receiver().fetches().reject(offer, reason));
    }
  }

  @Override
  public Mono<PutOperation> prepare(
      int peer, Tensor tensor, String requestId, TransferOptions options) {
    return Mono.defer(() -> {
      Neighbours.Neighbour destination = neighbours.destination(peer);
      Limits.checkName("the request id", requestId);
      return publishers.prepare(destination.requireLink().prepared(requestId), tensor, options);
    });
  }

  @Override
  public Mono<PutOperation> prepare(Tensor tensor) {
    return Mono.defer(() ->
        prepare(neighbours.onlyDestination().identity().id(), tensor, "", TransferOptions.DEFAULT));
  }

  @Override
  public TensorStream stream(int peer, String name, Map<String, String> attributes) {
    if (StreamTable.isReserved(name)) {
      throw new IllegalArgumentException("a stream's name cannot start with a null character");
    }
    Neighbours.Neighbour neighbour = neighbours.neighbour(peer);
    Link link = neighbour.link();
    if (link == null) {
      StreamTable.check(name, attributes);
      return publishers.failedStream(neighbour.identity(), name, neighbour::absent);
    }
    return link.streams().open(name, attributes, Timer.nanos(settings.timing().operation()));
  }

  @Override
  public Disposable serve(
      Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
    return engine.serve(handler, maxStreams);
  }

  @Override
  public void cleanup(String requestId) {
    if (requestId.isEmpty()) {
      return;
    }
    Reason reason = Reason.cancelled("request '" + requestId + "' was cleaned up");
    Revocation why = new Revocation(reason, Cause.closed(Limits.printable(reason.text())));
    neighbours.current().forEach(link -> link.cleanup(requestId, why));
  }

  @Override
  public Mono<RelayStats> stats() {
    return engine.settings().hop().apply(engine.stats());
  }

  @Override
  public Mono<RelaySnapshot> snapshot() {
    return engine.snapshot();
  }

  @Override
  public Mono<Void> closeGracefully(Duration deadline) {
    return Mono.defer(() -> engine.close(deadline));
  }

  @Override
  public void close() {
    Duration deadline = settings.timing().close();
    Closing.await(engine.close(deadline), deadline, threaded, this);
  }

  @Override
  public String toString() {
    return "relay '" + engineId() + "', rank " + rank() + " of " + worldSize();
  }

  private Neighbours.Neighbour sourceOf(Offer offer) {
    if (offer.destination() != rank()) {
      throw new IllegalArgumentException(
          "this offer is for rank " + offer.destination() + ", not rank " + rank());
    }
    return neighbours.neighbour(offer.source());
  }

  private TensorSink sink(Supplier<Neighbours.Neighbour> lookup) {
    try {
      return publishers.sink(lookup.get());
    } catch (IllegalArgumentException e) {
      return new Misaddressed(String.valueOf(e.getMessage()));
    }
  }

  private TensorSource allSources() {
    return sources().isEmpty()
        ? new Misaddressed("rank " + rank() + " receives from no rank")
        : publishers.source(neighbours::merge);
  }
}
