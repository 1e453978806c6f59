package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.TensorSink;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;

/// One put at a time from the calling thread, until `block()` returns.
final class BlockingCase {
  private BlockingCase() {}

  static String run(Plan plan, TensorSink sink, Sources sources) throws InterruptedException {
    Recorder recorder = new Recorder(plan);
    // A trickle alone would take minutes to get the code compiled.
    long pausesNs = System.nanoTime() + plan.warmup().toNanos() / 2;
    for (long transfer = 0; !recorder.isDone(); transfer++) {
      if (plan.kind() == Case.PARKED && System.nanoTime() - pausesNs >= 0) {
        Thread.sleep(plan.pause());
      }
      Tensor source = sources.borrow(transfer);
      long start = System.nanoTime();
      sink.put(source).block();
      recorder.completed(start, System.nanoTime());
    }
    return recorder.report();
  }

  /// Times the allocation too, but not the writing in between.
  static String runVaried(Trial trial, TensorSink sink) {
    Recorder recorder = new Recorder(trial.plan());
    for (long transfer = 0; !recorder.isDone(); transfer++) {
      long key = trial.key(0, transfer);
      Shape shape = Shape.of(trial.plan().bytesOf(transfer));
      long start = System.nanoTime();
      try (Tensor source = trial.relay().allocate(DType.UINT8, shape)) {
        long allocated = System.nanoTime();
        if (!trial.fromGpu()) {
          source.write(memory -> Payload.stamp(memory, key));
        }
        start += System.nanoTime() - allocated;
        sink.put(source).block();
        recorder.completed(start, System.nanoTime());
      }
    }
    return recorder.report();
  }
}
