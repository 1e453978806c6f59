package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.TensorSink;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;

/// One put at a time from the calling thread, until `block()` returns.
final class BlockingCase {
  /// Past the time after which an idle relay parks by default.
  static final Duration UNTIL_PARKED = Duration.ofMillis(120);

  private BlockingCase() {}

  static String run(Plan plan, TensorSink sink, Sources sources, Duration pause)
      throws InterruptedException {
    Recorder recorder = new Recorder(plan);
    for (long transfer = 0; !recorder.isDone(); transfer++) {
      if (pause.isPositive()) {
        Thread.sleep(pause);
      }
      Tensor source = sources.borrow(transfer);
      long start = System.nanoTime();
      sink.put(source).block();
      recorder.completed(start, System.nanoTime());
    }
    return recorder.report();
  }
}
