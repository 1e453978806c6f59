package io.tensorrelay.benchmarks.links;

import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import java.lang.foreign.MemorySegment;

/// Checks the tensors of a trial as they come, and times those after the warm-up.
final class Arrivals {
  private final Plan plan;
  private long received;
  private long firstNs;
  private long openedNs;
  private long lastNs;
  private long timed;

  Arrivals(Plan plan) {
    this.plan = plan;
  }

  /// Whether a sender that began at `startNs` should go on. It takes two tensors to time one.
  static boolean wantsMore(Plan plan, long startNs, long sent) {
    return sent < 2 || System.nanoTime() - startNs < plan.warmup().plus(plan.duration()).toNanos();
  }

  void add(MemorySegment tensor) {
    if (tensor.byteSize() != plan.bytes()) {
      throw new IllegalStateException("wrong data: a tensor has " + tensor.byteSize() + " bytes");
    }
    Payload.checkStamp(tensor, plan.seed() + received);
    long nowNs = System.nanoTime();
    if (received++ == 0) {
      firstNs = nowNs;
    } else if (lastNs - firstNs <= plan.warmup().toNanos()) {
      openedNs = lastNs;
      timed = 0;
    }
    timed++;
    lastNs = nowNs;
  }

  String report() {
    return "count=" + timed + " nanos=" + (lastNs - openedNs);
  }
}
