package io.tensorrelay.benchmarks;

import java.util.concurrent.TimeUnit;
import org.HdrHistogram.Histogram;

/// Counts completions, from the first one after the warm-up until the time is up. It is told of
/// them on the relay's thread.
final class Recorder {
  private final Plan plan;
  private final Histogram histogram = new Histogram(TimeUnit.HOURS.toNanos(1), 3);
  private final long duration;
  private long opened;
  private boolean open;
  private long busy;
  private long elapsed;
  private volatile boolean done;

  Recorder(Plan plan) {
    this.plan = plan;
    this.duration = plan.duration().toNanos();
    this.opened = System.nanoTime() + plan.warmup().toNanos();
  }

  void completed(long start, long now) {
    if (done) {
      return;
    }
    // The warm-up takes the same path, so that the timed phase meets compiled code.
    histogram.recordValue(now - start);
    busy += now - start;
    elapsed = now - opened;
    if (!open && elapsed >= 0) {
      open = true;
      opened = now;
      busy = 0;
      histogram.reset();
    } else if (elapsed >= duration) {
      done = true;
    }
  }

  boolean isDone() {
    return done;
  }

  /// For `latency`, the time between one put and the next does not count.
  Figures figures() {
    return new Figures(
        plan.bytes(),
        histogram.getTotalCount(),
        plan.kind() == Plan.Case.LATENCY ? busy : elapsed,
        histogram.getValueAtPercentile(50),
        histogram.getValueAtPercentile(99));
  }
}
