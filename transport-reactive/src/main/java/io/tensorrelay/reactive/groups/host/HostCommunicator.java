package io.tensorrelay.reactive.groups.host;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// The `host` back end: a communicator on host memory, over a relay's links. Posts never block.
///
/// As in NCCL, launches run one after another, and transfers pair apart from collectives.
///
/// It moves bytes on the streams `collectives` and `transfers`.
public final class HostCommunicator implements Communicator {
  private final Relay relay;
  private final UseCount uses = new UseCount();
  private final Map<Integer, RankStream> transfers = new HashMap<>();
  private final Algorithms algorithms;
  private final Sinks.Many<Launch> launches = Sinks.many().unicast().onBackpressureBuffer();
  private final AtomicLong finished = new AtomicLong();
  private final Disposable running;
  private long issued;
  private volatile @Nullable Throwable failure;

  /// Opens its streams to every other rank of the relay, which must do the same.
  public HostCommunicator(Relay relay) {
    this.relay = relay;
    Map<Integer, RankStream> collectives = new HashMap<>();
    for (int peer = 0; peer < relay.worldSize(); peer++) {
      if (peer != relay.rank()) {
        collectives.put(peer, RankStream.open(relay, peer, "collectives", uses));
        transfers.put(peer, RankStream.open(relay, peer, "transfers", uses));
      }
    }
    this.algorithms = new Algorithms(relay, uses, peer -> requireNonNull(collectives.get(peer)));
    this.running =
        launches
            .asFlux()
            .concatMap(launch -> run(launch).thenReturn(true))
            .subscribe(_ -> finished.incrementAndGet(), error -> failure = error);
  }

  private Mono<Void> run(Launch launch) {
    List<Call> collectives = new ArrayList<>();
    List<Mono<Void>> together = new ArrayList<>();
    Deque<Span> fromSelf = new ArrayDeque<>();
    for (Call call : launch.together()) {
      if (call.kind() == Call.Kind.SEND && call.peer() == relay.rank()) {
        fromSelf.add(call.from());
      }
    }
    for (Call call : launch.together()) {
      RankStream rankStream = transfers.get(call.peer());
      switch (call.kind()) {
        case SEND -> together.add(rankStream == null ? Mono.empty() : rankStream.send(call.from()));
        case RECEIVE ->
            together.add(
                rankStream == null
                    ? algorithms.run(Call.copy(fromSelf.remove(), call.to()))
                    : rankStream.receive(call.to()));
        default -> collectives.add(call);
      }
    }
    together.add(inOrder(collectives));
    return inOrder(launch.before()).then(Mono.when(together)).then(inOrder(launch.after()));
  }

  private Mono<Void> inOrder(List<Call> calls) {
    return calls.isEmpty()
        ? Mono.empty()
        : Flux.fromIterable(calls).concatMap(algorithms::run).then();
  }

  @Override
  public long post(Launch launch) {
    var _ = launches.tryEmitNext(launch);
    return ++issued;
  }

  @Override
  public long finished() {
    return finished.get();
  }

  @Override
  public void checkHealth() {
    Throwable error = failure;
    if (error != null) {
      throw Exceptions.propagate(error);
    }
  }

  @Override
  public void close() {
    abort();
  }

  @Override
  public void abort() {
    running.dispose();
    uses.end();
  }

  @Override
  public int rank() {
    return relay.rank();
  }

  @Override
  public int size() {
    return relay.worldSize();
  }

  @Override
  public long stream() {
    return 0;
  }

  @Override
  public long handle() {
    return 0;
  }

  @Override
  public void connect(byte[] id, int rank, int size) {
    throw new UnsupportedOperationException("its relay has connected it");
  }

  @Override
  public void split(int color, int key, @Nullable Communicator child) {
    throw new UnsupportedOperationException("a host group splits by making a new relay");
  }
}
