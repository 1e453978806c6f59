package io.tensorrelay.kit.process;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/// Waits for conditions that nothing signals.
public final class Wait {
  private static final Duration LIMIT = Duration.ofSeconds(20);
  private static final long POLL_NS = 500_000;

  private Wait() {}

  public static void until(String what, BooleanSupplier condition) {
    untilAsserted(() -> assertThat(condition.getAsBoolean()).as(what).isTrue());
  }

  public static void until(String what, Duration limit, BooleanSupplier condition) {
    untilAsserted(limit, () -> assertThat(condition.getAsBoolean()).as(what).isTrue());
  }

  /// Repeats assertions until they hold, and fails as they last did if they never do.
  public static void untilAsserted(Runnable assertions) {
    untilAsserted(LIMIT, assertions);
  }

  private static void untilAsserted(Duration limit, Runnable assertions) {
    long deadlineNs = System.nanoTime() + limit.toNanos();
    while (true) {
      try {
        assertions.run();
        return;
      } catch (AssertionError e) {
        if (System.nanoTime() - deadlineNs > 0) {
          throw e;
        }
        LockSupport.parkNanos(POLL_NS);
      }
    }
  }
}
