package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.spi.NativeHandles;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.Topology;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Optional;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The application's view of a symmetric memory.
final class ReactiveSymmetricMemory extends Access implements SymmetricMemory {
  private static final Duration POLL = Duration.ofNanos(200_000);

  private final Shared shared;
  private final AddressMap addresses;
  private final Topology topology;
  private final long stream;
  private final Closing closing;
  private final boolean peerAccess;

  ReactiveSymmetricMemory(Shared shared, Topology topology, long stream, Closing closing) {
    super(shared, shared.group().terms());
    this.shared = shared;
    this.addresses = shared.addresses();
    this.topology = topology;
    this.stream = stream;
    this.closing = closing;
    this.peerAccess = addresses.connects(IntStream.range(0, topology.size()).toArray());
  }

  @Override
  public String provider() {
    return shared.transport().name();
  }

  @Override
  public int rank() {
    return addresses.info().rank();
  }

  @Override
  public long byteSize() {
    return addresses.buffer().bytes();
  }

  @Override
  public long hostByteSize() {
    return addresses.host() == null ? 0 : addresses.host().bytes();
  }

  @Override
  public boolean isPeerAccessAvailable() {
    return peerAccess;
  }

  @Override
  public boolean canAccess(int rank) {
    return addresses.buffer().reaches(addresses.info().checkRank("rank", rank));
  }

  @Override
  public Topology topology() {
    return topology;
  }

  @Override
  public NativeHandles handles() {
    checkOpen();
    closing.markAddressTaken();
    return addresses.buffer().segment().handles();
  }

  @Override
  public long stream() {
    checkOnGpu();
    checkOpen();
    return stream;
  }

  @Override
  public Tensor view(int rank, DType dtype, Shape shape, long offset) {
    checkOpen();
    try {
      return addresses.view(rank, dtype, shape, offset);
    } finally {
      Reference.reachabilityFence(shared);
    }
  }

  @Override
  public long peerAddress(long localAddress, int rank) {
    checkOpen();
    closing.markAddressTaken();
    return addresses.peerAddress(localAddress, rank);
  }

  private void checkOpen() {
    if (closing.hasBegun()) {
      throw new IllegalStateException("the symmetric memory is closed");
    }
  }

  @Override
  public Flux<Integer> observe(Signal signal) {
    return Flux.defer(() -> {
      Span word = addresses.word(signal);
      // Looked at after the value, which is false only if the poison came first.
      Mono<Void> unpoisoned =
          shared
              .group()
              .resources()
              .loop()
              .call(() -> Optional.ofNullable(shared.dispatcher().doubt(word)))
              .flatMap(doubt ->
                  doubt.isPresent() ? Mono.error(doubt.get().toError(Arrival.NO)) : Mono.empty());
      return Mono.fromCallable(() -> read(signal))
          .subscribeOn(Schedulers.boundedElastic())
          .delayUntil(_ -> unpoisoned)
          .repeatWhen(rounds -> rounds.delayElements(POLL))
          .distinctUntilChanged()
          .onErrorComplete(_ -> closing.hasBegun())
          .publishOn(Schedulers.boundedElastic(), 1);
    });
  }

  private int read(Signal signal) {
    checkOpen();
    int value = addresses.buffer().readWord(signal.rank(), signal.offset());
    if (signal.rank() != rank() && Forcing.isSuspect(addresses, signal)) {
      throw new RejectedException(
          "a signal is poisoned, since rank " + signal.rank() + " has ended a wait by force",
          false);
    }
    return value;
  }

  @Override
  public Mono<Void> closeGracefully(Duration deadline) {
    return Mono.defer(() -> closing.start(deadline));
  }

  @Override
  public void close() {
    closing.startAndWait(shared.group().resources().settings().timing().close());
  }

  @Override
  public String toString() {
    return byteSize()
        + " bytes of symmetric memory ("
        + provider()
        + ") on "
        + device()
        + " in "
        + shared.group();
  }
}
