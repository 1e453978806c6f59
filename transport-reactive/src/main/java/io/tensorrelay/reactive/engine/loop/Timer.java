package io.tensorrelay.reactive.engine.loop;

import io.tensorrelay.internal.Timeouts;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/// Something with a deadline on a [Loop]. Operations extend it, so a deadline allocates nothing.
public abstract class Timer {
  static final int UNSCHEDULED = -1;
  static final int IN_LINE = -2;

  long deadlineNs;
  int heapIndex = UNSCHEDULED;
  @Nullable Timer before;
  @Nullable Timer behind;

  protected Timer() {}

  public static Timer of(Runnable action) {
    return new Timer() {
      @Override
      protected void onDeadline() {
        action.run();
      }
    };
  }

  /// A duration in nanoseconds, capped so that adding it to the clock cannot overflow.
  public static long nanos(Duration duration) {
    return TimeUnit.NANOSECONDS.convert(Timeouts.capped(duration));
  }

  /// As [#nanos], for a timeout that the application gave.
  public static long positiveNanos(Duration timeout) {
    if (!timeout.isPositive()) {
      throw new IllegalArgumentException("a timeout must be positive, not " + timeout);
    }
    return nanos(timeout);
  }

  /// A duration in words, such as `30 s` or `250 ms`.
  public static String describe(long nanos) {
    if (nanos < 1_000_000) {
      return nanos / 1_000 + " us";
    }
    return nanos % 1_000_000_000 == 0 ? nanos / 1_000_000_000 + " s" : nanos / 1_000_000 + " ms";
  }

  /// Runs on the loop. The timer is no longer scheduled by then.
  protected abstract void onDeadline();
}
