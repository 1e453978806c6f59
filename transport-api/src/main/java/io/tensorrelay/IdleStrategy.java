package io.tensorrelay;

/// What a relay's thread does when it has no work.
public enum IdleStrategy {
  /// Never sleeps. The lowest latency, for a whole core.
  SPIN,
  /// Polls briefly, as long as work tends to come in that time, and otherwise sleeps until it is
  /// woken. It polls while the GPU works for it.
  BACK_OFF,
  /// Parks at once. The least CPU, and each wake-up costs tens of microseconds or more.
  PARK
}
