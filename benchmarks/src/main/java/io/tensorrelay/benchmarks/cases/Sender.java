package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Costs;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;

/// The sending side of a trial between two processes.
final class Sender {
  private static final long LARGE_BYTES = 64 << 20;

  private Sender() {}

  static String run(Trial trial, boolean checkFirst) throws InterruptedException {
    if (checkFirst) {
      sendChecked(trial);
    }
    List<TensorStream> streams = trial.open();
    String report = measure(trial, streams);
    finish(streams);
    return report;
  }

  private static void sendChecked(Trial trial) {
    TensorStream stream = trial.checked();
    long bytes = trial.plan().bytes();
    for (int i = 0; i < (bytes < LARGE_BYTES ? 3 : 1); i++) {
      try (Tensor tensor = trial.relay().allocate(DType.UINT8, Shape.of(bytes))) {
        stream.put(Payload.fill(tensor, trial.checkedKey(i))).block();
      }
    }
    finish(List.of(stream));
  }

  /// The receiver ends its direction once it has checked the data.
  private static void finish(List<TensorStream> streams) {
    Trial.forAll(streams, stream -> stream.end().then(stream.closingAttributes())).block();
  }

  /// Runs the plan's case on these sinks, which it leaves open.
  static String measure(Trial trial, List<? extends TensorSink> sinks) throws InterruptedException {
    Plan plan = trial.plan();
    TensorSink first = sinks.getFirst();
    if (plan.kind() == Case.IDLE) {
      return Metric.SENDER_CPU_PERCENT + "=" + Costs.idlePercent(plan);
    }
    if (plan.kind() == Case.PAGES) {
      return PagesCase.send(trial, first);
    }
    if (plan.kind() == Case.VARIED) {
      return BlockingCase.runVaried(trial, first);
    }
    try (Sources sources = new Sources(trial, plan.bytes())) {
      return switch (plan.kind()) {
        case STREAM -> StreamCase.run(plan, sinks, sources);
        case BESIDE -> BesideCase.run(trial, first, sinks.get(1), sources);
        case LEND -> LatencyCase.run(plan, sources::borrow, first::lend);
        case KERNEL -> KernelCase.run(trial, first);
        case PARKED ->
            Costs.withCpu(
                plan, Metric.SENDER_CPU_PERCENT, () -> BlockingCase.run(plan, first, sources));
        // Rewriting a large source would hold up the relay's thread.
        default ->
            plan.kind() == Case.BLOCK
                    || plan.kind() == Case.WRAPPED
                    || (!trial.fromGpu() && plan.bytes() >= LARGE_BYTES)
                ? BlockingCase.run(plan, first, sources)
                : LatencyCase.run(plan, sources::borrow, first::put);
      };
    }
  }
}
