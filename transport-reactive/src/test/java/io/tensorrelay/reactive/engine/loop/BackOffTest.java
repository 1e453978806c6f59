package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class BackOffTest {
  private static final long US = 1000;

  private final BackOff backOff = new BackOff(0);
  private long nowNs;

  /// Works and then pauses, `times` over, and returns the share of the pauses' time spent polling.
  private double polled(int times, long workNs, long pauseNs, boolean awaitsAnswer) {
    long polledNs = 0;
    for (int i = 0; i < times; i++) {
      nowNs += workNs;
      long endNs = nowNs + pauseNs;
      for (; nowNs < endNs && backOff.shouldPoll(nowNs, awaitsAnswer); nowNs += US) {
        polledNs += US;
      }
      nowNs = endNs;
      backOff.onWork(nowNs);
    }
    return (double) polledNs / (times * pauseNs);
  }

  @Test
  void itPollsThroughPausesThatAreShorterThanAWakeUp() {
    assertThat(polled(100, US, 40 * US, false)).isEqualTo(1);
  }

  @Test
  void itPollsThroughPausesThatAreNoLongerThanItsWork() {
    assertThat(polled(100, 500 * US, 500 * US, false)).isEqualTo(1);
  }

  @Test
  void itSleepsThroughATrickleEvenAfterLongWork() {
    assertThat(polled(1, 1_000_000 * US, 5000 * US, false)).isLessThan(0.25);
    assertThat(polled(1000, 10 * US, 200 * US, false)).isLessThan(0.03);
  }

  @Test
  void itPollsAgainSoonAfterATrickleBecomesAStream() {
    polled(1000, US, 5000 * US, false);
    polled(BackOff.MAX_SKIPS, US, 20 * US, false);

    assertThat(polled(100, US, 20 * US, false)).isEqualTo(1);
  }

  @Test
  void itPollsForTheAnswersOfATrickleUnlessThePeerIsSlow() {
    for (int i = 0; i < 100; i++) {
      polled(1, US, 5000 * US, false);
      assertThat(polled(1, US, 300 * US, true)).isEqualTo(1);
    }
    assertThat(polled(200, US, 20_000 * US, true)).isLessThan(0.01);
  }
}
