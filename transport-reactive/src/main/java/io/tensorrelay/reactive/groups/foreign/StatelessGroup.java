package io.tensorrelay.reactive.groups.foreign;

import io.tensorrelay.store.Store;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One rank of SGLang's or vLLM's `StatelessProcessGroup`: broadcasts through a bare store, which
/// every rank counts alike. Each call takes its place in that count.
final class StatelessGroup {
  private static final byte[] MARK = {'1'};

  private final Store store;
  private final boolean vllm;
  private final int rank;
  private final int size;
  private final Duration timeout;
  private final long[] broadcasts;

  StatelessGroup(Store store, boolean vllm, int rank, int size, Duration timeout) {
    this.store = store;
    this.vllm = vllm;
    this.rank = rank;
    this.size = size;
    this.timeout = timeout;
    this.broadcasts = new long[size];
  }

  /// Rank 0's id, as a `PyNcclCommunicator` hands it out.
  Mono<byte[]> shareId(Supplier<byte[]> newId) {
    return broadcast(
            0, () -> Pickles.ofId(vllm ? Pickles.VLLM_MODULE : Pickles.SGLANG_MODULE, newId.get()))
        .map(Pickles::toId);
  }

  synchronized Mono<Void> barrier() {
    if (!vllm) {
      return Flux.concat(
              IntStream.range(0, size)
                  .mapToObj(source -> broadcast(source, Pickles::none))
                  .toList())
          .then();
    }
    return broadcast(0, () -> Pickles.ofText("barrier_" + UUID.randomUUID()))
        .map(Pickles::toText)
        .flatMap(id -> {
          List<String> arrivals = keys("arrival_" + id);
          List<String> departures = keys("departure_" + id);
          Mono<Void> passing =
              store
                  .set(arrivals.get(rank), MARK)
                  .then(store.await(arrivals, timeout))
                  .then(store.set(departures.get(rank), MARK));
          return rank != 0
              ? passing
              : passing
                  .then(store.await(departures, timeout))
                  .thenMany(
                      Flux.fromIterable(arrivals)
                          .concatWith(Flux.fromIterable(departures))
                          .concatMap(store::delete))
                  .then();
        });
  }

  private List<String> keys(String stem) {
    return IntStream.range(0, size).mapToObj(each -> stem + "_" + each).toList();
  }

  private synchronized Mono<byte[]> broadcast(int source, Supplier<byte[]> pickle) {
    String key = "broadcast_from/" + source + "/" + broadcasts[source]++;
    return source == rank
        ? Mono.fromSupplier(pickle).delayUntil(bytes -> store.set(key, bytes))
        : store.get(key, timeout);
  }
}
