package io.tensorrelay.reactive.engine.loop;

/// Decides for how long a thread without work polls before it sleeps. For that thread.
///
/// Polling pays off if work comes before it ends. Each time that it does not, twice as many of the
/// next pauses are slept through, so a trickle costs little more than its wake-ups.
///
/// It polls for 50 µs without work, for up to 1 ms after as much work, and for 2 ms for a peer's
/// answer.
final class BackOff {
  /// About what a sleep and its wake-up cost.
  static final long WAKE_NS = 50_000;

  /// Beyond this, a wake-up adds little to the wait for a peer's answer.
  static final long ANSWER_NS = 2_000_000;

  static final long MAX_EARNED_NS = 1_000_000;
  static final int MAX_SKIPS = 15;

  private final Outcomes answers = new Outcomes();
  private final Outcomes arrivals = new Outcomes();
  private boolean pausing;
  private boolean awaitingAnswer;
  private long pauseStartNs;
  private long pollNs;
  private long activeSinceNs;

  /// Time at work earns as much polling, so that a stream stays up across its gaps.
  private long earnedNs;

  BackOff(long nowNs) {
    activeSinceNs = nowNs;
  }

  /// Ends a pause, if there is one.
  void onWork(long nowNs) {
    if (!pausing) {
      return;
    }
    pausing = false;
    long pausedNs = nowNs - pauseStartNs;
    boolean paidOff = pausedNs <= pollNs;
    if (pollNs > 0) {
      outcomes().add(paidOff);
    }
    activeSinceNs = awaitingAnswer && paidOff ? pauseStartNs : nowNs;
    if (!paidOff) {
      earnedNs = 0;
    } else if (!awaitingAnswer) {
      earnedNs = Math.max(0, earnedNs - pausedNs);
    }
  }

  /// Begins a pause, if there is none, and returns whether to go on polling.
  boolean shouldPoll(long nowNs, boolean awaitsAnswer) {
    if (!pausing) {
      pausing = true;
      awaitingAnswer = awaitsAnswer;
      pauseStartNs = nowNs;
      earnedNs = Math.min(MAX_EARNED_NS, earnedNs + nowNs - activeSinceNs);
      pollNs = outcomes().skips() ? 0 : awaitsAnswer ? ANSWER_NS : WAKE_NS + earnedNs;
    }
    return nowNs - pauseStartNs < pollNs;
  }

  private Outcomes outcomes() {
    return awaitingAnswer ? answers : arrivals;
  }

  /// How polling has fared in one kind of pause.
  private static final class Outcomes {
    private int penalty;
    private int toSkip;

    void add(boolean paidOff) {
      toSkip = paidOff ? 0 : penalty;
      penalty = paidOff ? 0 : Math.min(MAX_SKIPS, 2 * penalty + 1);
    }

    boolean skips() {
      boolean skip = toSkip > 0;
      toSkip -= skip ? 1 : 0;
      return skip;
    }
  }
}
