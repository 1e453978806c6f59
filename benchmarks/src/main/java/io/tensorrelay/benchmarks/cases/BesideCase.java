package io.tensorrelay.benchmarks.cases;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorSink;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// Small puts beside a stream of large tensors. They leave at a steady pace whether or not earlier
/// ones have completed: a chain would take few samples in a stall, and so hide it.
final class BesideCase {
  private static final long PACE_NANOS = 250_000;

  private BesideCase() {}

  static String run(Trial trial, TensorSink bulk, TensorSink small, Sources large)
      throws InterruptedException {
    Plan plan = trial.plan();
    AtomicBoolean over = new AtomicBoolean();
    Scheduler writer = Schedulers.newSingle("bulk-sources", true);
    try (Sources sources = new Sources(trial, Payload.SMALL_BYTES)) {
      Recorder warm = new Recorder(plan.withSpans(plan.warmup(), Duration.ZERO));
      StreamCase stream = new StreamCase(plan, 0, large, warm);
      // Rewriting a host source on the relay's thread would itself hold up the small puts.
      Flux<Tensor> tensors = stream.tensors(over::get);
      CompletableFuture<?> ended =
          stream.start(bulk, trial.fromGpu() ? tensors : tensors.subscribeOn(writer)).toFuture();
      Semaphore finished = new Semaphore(0);
      AtomicReference<Throwable> failure = new AtomicReference<>();
      Recorder timed = null;
      int puts = 0;
      while (!ended.isDone() && failure.get() == null && (timed == null || !timed.isDone())) {
        if (timed == null && warm.isDone()) {
          timed = new Recorder(plan.withSpans(Duration.ZERO, plan.duration()));
        }
        LockSupport.parkNanos(PACE_NANOS);
        try (Tensor source = sources.take(1, puts++)) {
          var _ =
              timedPut(small, source, timed)
                  .doOnError(failure::set)
                  .onErrorComplete()
                  .doFinally(_ -> finished.release())
                  .subscribe();
        }
      }
      over.set(true);
      finished.acquire(puts);
      var _ = ended.join();
      if (failure.get() != null) {
        throw Exceptions.propagate(failure.get());
      }
      return requireNonNull(timed).report();
    } finally {
      writer.dispose();
    }
  }

  private static Mono<Completion> timedPut(
      TensorSink sink, Tensor source, @Nullable Recorder recorder) {
    long start = System.nanoTime();
    return sink.put(source)
        .doOnNext(_ -> {
          if (recorder != null) {
            recorder.completed(start, System.nanoTime());
          }
        });
  }
}
