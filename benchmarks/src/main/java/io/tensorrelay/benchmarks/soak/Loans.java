package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import reactor.core.Disposable;

/// Lends each source with an overwrite queued behind it, and cancels some of the loans. Only the
/// lease keeps that overwrite from the borrower.
final class Loans {
  private Loans() {}

  static void run(Volley volley) throws InterruptedException {
    volley.load();
    TensorStream stream = volley.open(Way.BORROWED, StreamName.ANY);
    List<CompletableFuture<?>> overwrites = new ArrayList<>();
    for (Shot shot : volley.shots) {
      try (Tensor source = volley.source(shot)) {
        Disposable loan = shot.follow(stream.lend(source), false);
        MemorySegment poison = volley.sender.scratch().asSlice(shot.offset(), source.byteSize());
        overwrites.add(source.copyFromAsync(poison).then().toFuture());
        if (volley.random.nextInt(4) == 0) {
          Operation.dawdle(volley.random);
          loan.dispose();
          shot.outcome().complete(Outcome.CANCELLED);
        }
      }
    }
    Activity.LOANS.count(volley.shots.size());
    volley.awaitOutcomes();
    volley.await(overwrites);
    Volley.end(stream);
  }
}
