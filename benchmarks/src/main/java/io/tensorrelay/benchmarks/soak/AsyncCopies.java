package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import reactor.core.publisher.Mono;

/// Subscribes to a write, a put, a read and an overwrite of each source without waiting between
/// them. Only their leases keep them in that order.
final class AsyncCopies {
  private AsyncCopies() {}

  static void run(Volley volley) throws InterruptedException {
    TensorStream stream = volley.open(StreamName.ANY);
    List<CompletableFuture<?>> copies = new ArrayList<>();
    for (Shot shot : volley.shots) {
      int id = shot.operation().id();
      MemorySegment contents =
          volley.sender.scratch().asSlice(shot.offset(), shot.operation().bytes());
      MemorySegment seen = MemorySegment.ofArray(new byte[shot.operation().bytes()]);
      MemorySegment zeros = MemorySegment.ofArray(new byte[shot.operation().bytes()]);
      try (Tensor source = volley.source(shot)) {
        Mono<Void> put = Mono.fromRunnable(() -> shot.follow(stream.put(source), false));
        copies.add(
            Mono.when(
                    source.copyFromAsync(contents),
                    put,
                    source.copyToAsync(seen),
                    source.copyFromAsync(zeros))
                .doOnSuccess(_ -> {
                  if (seen.mismatch(contents) >= 0) {
                    Line.WRONG.say("copyToAsync read source " + id + " out of turn");
                  }
                })
                .doOnError(
                    error -> Line.WRONG.say("a copy of source " + id + " failed with " + error))
                .toFuture());
      }
    }
    Activity.PUTS.count(volley.shots.size());
    Activity.ASYNC_COPIES.count(3L * volley.shots.size());
    volley.awaitOutcomes();
    volley.await(copies);
    Volley.end(stream);
  }
}
