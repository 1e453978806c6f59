package io.tensorrelay.benchmarks.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.benchmarks.soak.Operation.Way;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/// The checks that need no process.
class LedgerTest {
  private final List<String> complaints = new ArrayList<>();
  private final Ledger ledger = new Ledger(complaints::add);

  private void sent(int firstId, int peer, Outcome... outcomes) {
    ledger.onSent(
        firstId
            + " "
            + Stream.of(outcomes)
                .map(each -> each.letter() + Integer.toString(peer))
                .collect(Collectors.joining()));
  }

  @Test
  void findsDuplicatesLossesAndFalseErrors() {
    sent(
        10,
        0,
        Outcome.CONFIRMED,
        Outcome.CONFIRMED,
        Outcome.FAILED_UNSENT,
        Outcome.CANCELLED_UNSENT,
        Outcome.CANCELLED);
    ledger.onArrived("10 12 10 13 14 ");
    ledger.reconcile();

    assertThat(complaints)
        .satisfiesExactly(
            text -> assertThat(text).contains("10 arrived twice"),
            text -> assertThat(text).contains("11 completed"),
            text -> assertThat(text).contains("12 arrived, though"),
            text -> assertThat(text).contains("13 arrived, though"));
  }

  @Test
  void aRestartExcusesOnlyEarlierPutsToThatRank() {
    sent(0, 1, Outcome.CONFIRMED);
    sent(1, Plan.PYTHON, Outcome.CONFIRMED, Outcome.CONFIRMED);
    ledger.onRestart(Plan.PYTHON, 2);
    ledger.reconcile();

    assertThat(complaints)
        .satisfiesExactly(
            text -> assertThat(text).contains("put 0 completed", "rank 1"),
            text -> assertThat(text).contains("put 2 completed", "rank 3"));
  }

  @Test
  void aGroupMayFailOnlyAfterAKill() {
    ledger.onUngrouped("rank 0", "", false);
    ledger.onUngrouped("rank 1", "lost", true);
    ledger.onUngrouped("rank 2", "lost", false);

    assertThat(complaints).singleElement().asString().contains("rank 2", "all members alive");
  }

  @Test
  void aDroppedHandleExcusesOneReportOfItself() {
    String report = "WARN Tensor int8[4] on cpu was never closed. Its memory is reclaimed.";
    DroppedHandles dropped = new DroppedHandles();
    dropped.add("int8[4] on cpu");

    assertThat(dropped.excuse(report.replace("int8", "uint8"))).isFalse();
    assertThat(
            dropped.excuse(
                report.replace(
                    "Its memory is reclaimed", "Its address was taken, so its memory is lost")))
        .isFalse();
    assertThat(dropped.excuse(report)).isTrue();
    assertThat(dropped.excuse(report)).isFalse();
    assertThat(DroppedHandles.isReport("Rank 1 never closed group 'a'. It is closed now."))
        .isTrue();
  }

  @Test
  void aStreamMayLookCompleteOnlyIfItIs() {
    assertThat(new StreamName(Way.LANDED, 0, 1, 10).faultOfEnd(10)).isEmpty();
    assertThat(new StreamName(Way.LANDED, 0, 1, StreamName.ANY).faultOfEnd(4)).isEmpty();
    assertThat(new StreamName(Way.LANDED, 0, 1, 10).faultOfEnd(4))
        .get()
        .asString()
        .contains("4 of 10");
    assertThat(new StreamName(Way.LANDED, 0, 1, StreamName.CUT).faultOfEnd(0)).isPresent();
  }
}
