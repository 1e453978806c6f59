package io.tensorrelay.reactive.relay;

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
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.stream.InboxSource;
import io.tensorrelay.reactive.stream.OutboxSink;
import io.tensorrelay.reactive.stream.PreparedPut;
import io.tensorrelay.reactive.stream.Server;
import io.tensorrelay.reactive.stream.StreamTable;
import io.tensorrelay.reactive.transfer.Get;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Parcel;
import io.tensorrelay.reactive.transfer.Receiver;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Pipe;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The application's view of a relay. It checks arguments, finds the link, and passes work to the
/// loop.
public final class ReactiveRelay implements Relay {
  private static final Logger LOG = Loggers.getLogger(ReactiveRelay.class);
  private static final Duration TEARDOWN_LIMIT = Duration.ofSeconds(10);

  private final Host host;
  private final RelaySettings.Identity identity;
  private final Neighbours neighbours;
  private final Server server;
  private final Shutdown shutdown;
  private final Allocations allocations;
  private final boolean threaded;
  private volatile TensorSink onlyDestination;

  /// Makes a relay without links.
  ///
  /// @param threaded whether its loop has a thread of its own, which `close()` can wait for
  /// @param teardown stops the loop and frees what is left, when the links have ended
  public ReactiveRelay(Host host, boolean threaded, Mono<Void> teardown) {
    this.host = host;
    this.identity = host.settings().identity();
    this.server = new Server(host);
    this.neighbours = new Neighbours(host, server);
    this.shutdown = new Shutdown(host, neighbours, teardown);
    this.allocations = new Allocations(host, shutdown::checkOpen);
    this.threaded = threaded;
    this.onlyDestination = sink(neighbours::onlyDestination);
    host.memories()
        .onRetire(slab ->
            host.loop()
                .execute(() -> {
                  neighbours.links().forEach(link -> link.retire(slab));
                  slab.release();
                }));
    if (threaded) {
      Housekeeping.start(host);
    }
  }

  /// Has `close()` end with `leave` if a peer or the GPU has not let go in time, and not with the
  /// teardown, which then follows when they have. Call it before the relay is shared.
  public void lingerAfter(Mono<Void> leave) {
    shutdown.lingerAfter(leave);
  }

  /// Starts a link, in place of the last one to its peer. For the loop.
  ///
  /// @param resumed whether that one led to the same process
  public Link addLink(Wiring wiring, Pipe pipe, Edges edges, boolean resumed) {
    checkOpen();
    Link link = new Link(wiring, pipe, server);
    neighbours.replace(link, edges, resumed);
    link.start(threaded);
    onlyDestination = sink(neighbours::onlyDestination);
    return link;
  }

  /// Notes that a rank shares no edge with this one. For the loop.
  public void exclude(int rank) {
    neighbours.exclude(rank);
    onlyDestination = sink(neighbours::onlyDestination);
  }

  public boolean isClosing() {
    return shutdown.isRequested();
  }

  public void checkOpen() {
    shutdown.checkOpen();
  }

  public Host host() {
    return host;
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
    return host.device();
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
    return neighbours.neighbour(peer).link().transportOf(memory);
  }

  @Override
  public TensorSink to(int peer) {
    return sink(() -> neighbours.destination(peer));
  }

  @Override
  public TensorSource from(int peer) {
    try {
      Neighbours.Neighbour source = neighbours.source(peer);
      return new InboxSource(
          host, delivery -> delivery.attach(List.of(source.link().receiver().defaultInbox())));
    } catch (IllegalArgumentException e) {
      return InboxSource.invalid(host, String.valueOf(e.getMessage()));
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
    List<Tensor> tensors = List.copyOf(destinations);
    return host.signalled(
        Mono.create(sink -> {
          Receiver receiver = receiverOf(offer);
          Get get =
              new Get(
                  receiver,
                  offer,
                  Parcel.destination(host, tensors, options),
                  host.timeoutNs(options),
                  sink);
          host.loop().execute(get);
          sink.onCancel(get);
        }));
  }

  @Override
  public void reject(Offer offer, String reason) {
    requireNonNull(reason);
    Receiver receiver = receiverOf(offer);
    host.loop().execute(() -> receiver.fetches().reject(offer, reason));
  }

  @Override
  public Mono<PutOperation> prepare(
      int peer, Tensor tensor, String requestId, TransferOptions options) {
    return Mono.defer(() ->
        PreparedPut.prepare(
            host, neighbours.destination(peer).link().sender(), tensor, requestId, options));
  }

  @Override
  public Mono<PutOperation> prepare(Tensor tensor) {
    return Mono.defer(() ->
        PreparedPut.prepare(
            host,
            neighbours.onlyDestination().link().sender(),
            tensor,
            "",
            TransferOptions.DEFAULT));
  }

  @Override
  public TensorStream stream(int peer, String name, Map<String, String> attributes) {
    if (StreamTable.isReserved(name)) {
      throw new IllegalArgumentException("a stream's name cannot start with a null character");
    }
    return neighbours
        .neighbour(peer)
        .link()
        .streams()
        .open(name, attributes, host.timeoutNs(TransferOptions.DEFAULT));
  }

  @Override
  public Disposable serve(
      Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
    Disposable service = server.serve(handler, maxStreams);
    host.loop().execute(() -> neighbours.links().forEach(link -> link.streams().offerUnclaimed()));
    return service;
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
    return host.signalled(statsOnLoop());
  }

  @Override
  public Mono<RelaySnapshot> snapshot() {
    return host.loop()
        .call(() -> {
          Survey survey = new Survey(host.loop().nowNs());
          for (Link link : neighbours.links()) {
            link.streams().describe(survey);
            link.sender().describe(survey);
            link.receiver().describe(survey);
          }
          allocations.describe(survey);
          return survey.toSnapshot();
        });
  }

  /// As [#stats()], but never through the callback scheduler.
  public Mono<RelayStats> statsOnLoop() {
    return host.loop()
        .call(() -> {
          List<Link> links = neighbours.links();
          return new RelayStats(
              links.stream().mapToInt(link -> link.sender().credits().inUse()).sum(),
              links.stream().mapToLong(link -> link.sender().credits().bytesInFlight()).sum(),
              links.stream().mapToInt(link -> link.sender().unfinished()).sum(),
              links.stream().mapToInt(link -> link.receiver().unfinished()).sum(),
              links.stream().mapToInt(link -> link.streams().size()).sum(),
              host.memories().usedBytes());
        });
  }

  @Override
  public Mono<Void> closeGracefully(Duration deadline) {
    return Mono.defer(() -> shutdown.start(deadline));
  }

  @Override
  public void close() {
    Duration deadline = host.settings().timing().close();
    CompletableFuture<?> closed = shutdown.start(deadline).toFuture();
    if (!threaded || Schedulers.isInNonBlockingThread()) {
      return;
    }
    try {
      closed.get(Timer.nanos(deadline) + TEARDOWN_LIMIT.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException e) {
      LOG.warn("Rank {} did not close cleanly", rank(), e);
    }
  }

  @Override
  public String toString() {
    return "relay '" + engineId() + "', rank " + rank() + " of " + worldSize();
  }

  private Receiver receiverOf(Offer offer) {
    if (offer.destination() != rank()) {
      throw new IllegalArgumentException(
          "this offer is for rank " + offer.destination() + ", not rank " + rank());
    }
    return neighbours.neighbour(offer.source()).link().receiver();
  }

  private TensorSink sink(Supplier<Neighbours.Neighbour> lookup) {
    try {
      Neighbours.Neighbour destination = lookup.get();
      return new OutboxSink(host, () -> destination.link().sender().defaultOutbox());
    } catch (IllegalArgumentException e) {
      return OutboxSink.invalid(host, String.valueOf(e.getMessage()));
    }
  }

  private TensorSource allSources() {
    return sources().isEmpty()
        ? InboxSource.invalid(host, "rank " + rank() + " receives from no rank")
        : new InboxSource(host, neighbours::merge);
  }
}
