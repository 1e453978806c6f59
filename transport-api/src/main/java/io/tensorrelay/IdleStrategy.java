package io.tensorrelay;

/// What a relay's thread does when it has no work.
public enum IdleStrategy {
  /// Never sleeps. The lowest latency, for a whole core.
  SPIN,
  /// Spins for 5 us, yields for 3 ms (30 ms while something is moving), naps until 100 ms have
  /// passed, then parks.
  BACK_OFF,
  /// Parks at once. The least CPU, and each wake-up costs tens of microseconds or more.
  PARK
}
