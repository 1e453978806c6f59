package io.tensorrelay.benchmarks.harness;

import java.util.concurrent.TimeUnit;
import org.HdrHistogram.Histogram;

/// Counts completions, from the first one after the warm-up until the time is up. One thread at a
/// time tells it of them.
public final class Recorder {
  /// However short the span. floor.h and trial.py have the same number.
  private static final int MIN_SAMPLES = 3;

  private final Plan plan;
  private final Histogram histogram = new Histogram(TimeUnit.HOURS.toNanos(1), 3);
  private final long duration;
  private final long minWarmups;
  private long opened;
  private boolean open;
  private long busy;
  private long elapsed;
  private long heap = Costs.heapBytes();
  private volatile boolean done;

  public Recorder(Plan plan) {
    this.plan = plan;
    this.duration = plan.duration().toNanos();
    // Enough to touch the memory of a whole window, and for every stream to have had its turn.
    this.minWarmups = (long) plan.window() * plan.streams();
    this.opened = System.nanoTime() + plan.warmup().toNanos();
  }

  public void completed(long start, long now) {
    if (done) {
      return;
    }
    // The warm-up takes the same path, so that the timed phase meets compiled code.
    histogram.recordValue(now - start);
    busy += now - start;
    elapsed = now - opened;
    if (elapsed >= (open ? duration : 0)) {
      advance(now);
    }
  }

  private void advance(long now) {
    if (!open && histogram.getTotalCount() >= minWarmups) {
      open = true;
      opened = now;
      busy = 0;
      histogram.reset();
      heap = Costs.heapBytes();
    } else if (open && histogram.getTotalCount() >= MIN_SAMPLES) {
      heap = Costs.heapBytes() - heap;
      done = true;
    }
  }

  public boolean isDone() {
    return done;
  }

  /// The sender's report. With one put at a time, the time between puts does not count.
  public String report() {
    long count = histogram.getTotalCount();
    return String.join(
        " ",
        "count=" + count,
        "nanos=" + (plan.window() == 1 ? busy : elapsed),
        "p50=" + histogram.getValueAtPercentile(50),
        "p99=" + histogram.getValueAtPercentile(99),
        Metric.SENDER_HEAP_BYTES + "=" + (double) heap / count);
  }
}
