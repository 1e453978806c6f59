package io.tensorrelay.reactive.groups.host;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;
import reactor.core.publisher.SignalType;
import reactor.core.scheduler.Schedulers;

/// Collectives as direct exchanges between every two ranks. One runs at a time.
final class Algorithms {
  /// Up to here one round of whole tensors is quicker than two rounds of slices.
  private static final long ONE_ROUND_BYTES = 32 << 10;

  /// More than this would hold up the relay's thread.
  private static final long INLINE_BYTES = 256 << 10;

  private final Relay relay;
  private final UseCount uses;
  private final IntFunction<RankStream> rankStreams;
  private final int rank;
  private final int size;

  Algorithms(Relay relay, UseCount uses, IntFunction<RankStream> rankStreams) {
    this.relay = relay;
    this.uses = uses;
    this.rankStreams = rankStreams;
    this.rank = relay.rank();
    this.size = relay.worldSize();
  }

  Mono<Void> run(Call call) {
    return switch (call.kind()) {
      case COPY -> copy(call.from(), call.to());
      case BROADCAST ->
          call.peer() == rank
              ? Mono.when(withOthers(peer -> send(call.from(), peer)), copy(call.from(), call.to()))
              : receive(call.to(), call.peer());
      case REDUCE ->
          call.peer() == rank
              ? collect(call.from(), call.to(), call, Mono.empty())
              : send(call.from(), call.peer());
      case ALL_REDUCE -> allReduce(call);
      case ALL_GATHER -> swap(_ -> call.from(), peer -> part(call.to(), peer));
      case REDUCE_SCATTER -> reduceScatter(peer -> part(call.from(), peer), call.to(), call);
      case ALL_TO_ALL -> swap(peer -> part(call.from(), peer), peer -> part(call.to(), peer));
      case SEND, RECEIVE -> throw new IllegalArgumentException(call.kind() + " is no collective");
    };
  }

  private Mono<Void> allReduce(Call call) {
    if (call.to().bytes() <= ONE_ROUND_BYTES) {
      return reduceScatter(_ -> call.from(), call.to(), call);
    }
    long element = requireNonNull(call.reduction()).dtype().byteSize(1);
    Span own = slice(call.to(), rank, element);
    return reduceScatter(peer -> slice(call.from(), peer, element), own, call)
        .then(swap(_ -> own, peer -> slice(call.to(), peer, element)));
  }

  private Mono<Void> reduceScatter(IntFunction<Span> parts, Span result, Call call) {
    return collect(
        parts.apply(rank), result, call, withOthers(peer -> send(parts.apply(peer), peer)));
  }

  /// Reduces `own` with what each other rank sends. The result may overwrite what `sends` read, so
  /// it waits for them.
  private Mono<Void> collect(Span own, Span result, Call call, Mono<Void> sends) {
    long bytes = result.bytes();
    return relay
        .allocateAsync(DType.UINT8, Shape.of(bytes * (size - 1)), Device.cpu())
        .flatMap(scratch -> {
          Lease lease;
          try (scratch) {
            lease = Tensors.lease(scratch, true);
          }
          IntFunction<Span> from =
              peer ->
                  peer == rank
                      ? own
                      : lease.span().slice((peer - (peer > rank ? 1 : 0)) * bytes, bytes);
          return Mono.when(sends, withOthers(peer -> receive(from.apply(peer), peer)))
              .then(compute(bytes * size, () -> fold(from, result, call)))
              .doOnSuccess(_ -> lease.close())
              .doFinally(signal -> {
                // A receive or the fold may still be running, and the communicator is ending.
                if (signal != SignalType.ON_COMPLETE) {
                  uses.afterEnd(lease::close);
                }
              });
        });
  }

  private void fold(IntFunction<Span> from, Span result, Call call) {
    Fold.run(
        IntStream.range(0, size).mapToObj(peer -> from.apply(peer).segment()).toList(),
        result.segment(),
        requireNonNull(call.reduction()));
  }

  private Mono<Void> swap(IntFunction<Span> outgoing, IntFunction<Span> incoming) {
    return Mono.when(
        withOthers(peer -> send(outgoing.apply(peer), peer)),
        withOthers(peer -> receive(incoming.apply(peer), peer)),
        copy(outgoing.apply(rank), incoming.apply(rank)));
  }

  private Mono<Void> copy(Span from, Span to) {
    return from.address() == to.address()
        ? Mono.empty()
        : compute(from.bytes(), () -> to.copyFrom(from));
  }

  private Mono<Void> compute(long bytes, Runnable action) {
    Mono<Void> work = Mono.fromRunnable(() -> uses.during(action));
    return bytes <= INLINE_BYTES ? work : work.subscribeOn(Schedulers.parallel());
  }

  private Mono<Void> send(Span source, int peer) {
    return rankStreams.apply(peer).send(source);
  }

  private Mono<Void> receive(Span destination, int peer) {
    return rankStreams.apply(peer).receive(destination);
  }

  /// Each rank starts with the next, so that they do not all call on one at once.
  private Mono<Void> withOthers(IntFunction<Mono<Void>> step) {
    return Mono.when(
        IntStream.range(1, size).mapToObj(ahead -> step.apply((rank + ahead) % size)).toList());
  }

  private Span part(Span whole, int peer) {
    return slice(whole, peer, 1);
  }

  private Span slice(Span whole, int peer, long element) {
    long elements = whole.bytes() / element;
    long start = elements * peer / size;
    return whole.slice(start * element, (elements * (peer + 1) / size - start) * element);
  }
}
