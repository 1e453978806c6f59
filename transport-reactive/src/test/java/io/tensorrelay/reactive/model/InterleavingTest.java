package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/// Drives the engine through seeded interleavings of put, write, lend, get, request, cancel,
/// timeout, cleanup and peer loss.
@Tag("slow")
class InterleavingTest {
  private static final int SEEDS = Integer.getInteger("tensorrelay.seeds", 150);

  @ParameterizedTest
  @EnumSource
  @Timeout(600)
  void theRulesHoldInEveryInterleaving(SteppedPair.Kind kind) {
    int delivered = 0;
    int cancelled = 0;
    int timedOut = 0;
    int retries = 0;
    int overwrites = 0;
    int dropped = 0;
    int borrowed = 0;
    int written = 0;
    int early = 0;
    int sentAgain = 0;
    for (long seed = 0; seed < SEEDS; seed++) {
      Interleaving run = new Interleaving(kind, seed);
      try {
        run.run(800);
      } catch (RuntimeException | AssertionError e) {
        throw new AssertionError("seed " + seed + " on " + kind + ": " + e.getMessage(), e);
      }
      delivered += run.delivered.size();
      cancelled += run.cancelled;
      timedOut += run.timedOut;
      retries += run.retries;
      overwrites += run.overwrites;
      dropped += run.dropped;
      borrowed += run.borrowed;
      written += run.counter.writes;
      early += run.early.kept;
      sentAgain += run.early.sentAgain;
    }

    assertThat(List.of(delivered, cancelled, timedOut, retries, overwrites))
        .as("the runs exercise each outcome")
        .allMatch(count -> count > 3 * SEEDS);
    assertThat(dropped).isPositive();
    boolean isLong = kind == SteppedPair.Kind.LONG_LINK;
    assertThat(Math.min(early, sentAgain) > SEEDS / 4)
        .as("early chunks were kept %d times, and sent again %d times", early, sentAgain)
        .isEqualTo(isLong);
    assertThat(borrowed > SEEDS / 10)
        .as("%d loans", borrowed)
        .isEqualTo(kind != SteppedPair.Kind.PAIRED && !isLong);
    assertThat(written > SEEDS / 4)
        .as("%d writes", written)
        .isEqualTo(kind != SteppedPair.Kind.PAIRED && kind != SteppedPair.Kind.DIRECT && !isLong);
  }
}
