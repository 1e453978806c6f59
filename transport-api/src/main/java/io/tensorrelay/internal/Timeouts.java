package io.tensorrelay.internal;

import java.time.Duration;

/// The cap on timeouts that are meant to be endless.
public final class Timeouts {
  /// As good as endless, and a sum of a few still counts in nanoseconds, as Reactor's timers do.
  private static final Duration LONGEST = Duration.ofDays(50 * 365);

  private Timeouts() {}

  public static Duration capped(Duration timeout) {
    return timeout.compareTo(LONGEST) > 0 ? LONGEST : timeout;
  }
}
