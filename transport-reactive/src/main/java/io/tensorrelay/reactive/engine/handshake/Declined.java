package io.tensorrelay.reactive.engine.handshake;

import org.jspecify.annotations.Nullable;

/// A dial that the listener did not welcome.
public final class Declined extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /// What a listener answers.
  public enum Verdict {
    WELCOME,
    LATER,
    STALE,
    REFUSED,
    UNPROVEN
  }

  private final Verdict verdict;
  private final transient @Nullable Hello unproven;

  public Declined(Verdict verdict, String why) {
    this(verdict, why, null);
  }

  Declined(Verdict verdict, String why, @Nullable Hello unproven) {
    super(why, null, false, false);
    this.verdict = verdict;
    this.unproven = unproven;
  }

  public Verdict verdict() {
    return verdict;
  }

  /// What a peer with another secret has claimed.
  public @Nullable Hello unproven() {
    return unproven;
  }
}
