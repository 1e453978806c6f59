package io.tensorrelay.benchmarks.soak;

import java.util.BitSet;
import java.util.function.Consumer;

/// The counts of a run. The coordinator keeps them, so they outlive every worker.
final class Ledger {
  private static final int MAX_COMPLAINTS = 40;

  private final BitSet arrived = new BitSet();
  private final BitSet confirmed = new BitSet();
  private final BitSet unsent = new BitSet();
  private final Consumer<String> log;

  long operations;
  long cancelled;
  long timedOut;
  long failed;
  long kills;
  long wrong;
  long hung;
  long leaked;

  Ledger(Consumer<String> log) {
    this.log = log;
  }

  long delivered() {
    return arrived.cardinality();
  }

  boolean isClean() {
    return wrong + hung + leaked == 0;
  }

  void onSent(String report) {
    int first = Integer.parseInt(report.substring(0, report.indexOf(' ')));
    String letters = Line.textOf(report);
    operations += letters.length();
    for (int i = 0; i < letters.length(); i++) {
      Outcome outcome = Outcome.ofLetter(letters.charAt(i));
      unsent.set(
          first + i, outcome == Outcome.TIMED_OUT_UNSENT || outcome == Outcome.FAILED_UNSENT);
      switch (outcome) {
        case COMPLETED -> {}
        case CONFIRMED -> confirmed.set(first + i);
        case CANCELLED -> cancelled++;
        case TIMED_OUT, TIMED_OUT_UNSENT -> timedOut++;
        case FAILED, FAILED_UNSENT -> failed++;
        case HUNG -> hung("put " + (first + i));
      }
    }
  }

  /// Counts a round whose sender was killed.
  void onLost(int count) {
    operations += count;
    failed += count;
  }

  void onArrived(String ids) {
    for (String text : ids.strip().split(" ", -1)) {
      int id = Integer.parseInt(text);
      if (arrived.get(id)) {
        wrong("tensor " + id + " arrived twice");
      }
      arrived.set(id);
    }
  }

  /// Compares what senders were told with what receivers saw, once all have reported.
  void reconcile() {
    confirmed.stream()
        .filter(id -> !arrived.get(id))
        .forEach(id -> wrong("put " + id + " completed, but its tensor never arrived"));
    unsent.stream()
        .filter(arrived::get)
        .forEach(id -> wrong("tensor " + id + " arrived, though its put's error ruled that out"));
  }

  void wrong(String what) {
    complain(++wrong, "wrong: " + what);
  }

  void hung(String what) {
    complain(++hung, "hung: " + what);
  }

  void leaked(String what) {
    complain(++leaked, "leaked: " + what);
  }

  private void complain(long count, String text) {
    if (count <= MAX_COMPLAINTS) {
      log.accept(text);
    }
  }
}
