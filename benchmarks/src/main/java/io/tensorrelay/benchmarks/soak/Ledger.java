package io.tensorrelay.benchmarks.soak;

import java.util.BitSet;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;

/// The counts of a run. The coordinator keeps them, so they outlive every worker.
final class Ledger {
  /// Of one wording, so that a fault that is frequent does not hide another.
  private static final int MAX_COMPLAINTS = 10;

  private final BitSet arrived = new BitSet();

  /// For each rank, what it must report.
  private final List<BitSet> confirmed =
      Stream.generate(BitSet::new).limit(Plan.PYTHON + 1).toList();

  /// For each rank, the first id that can only have gone to its present relay.
  private final int[] since = new int[Plan.PYTHON + 1];

  private final Map<Activity, Long> activities = new EnumMap<>(Activity.class);
  private final BitSet unsent = new BitSet();
  private final Map<String, Integer> complaints = new HashMap<>();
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

  long count(Activity activity) {
    return activities.getOrDefault(activity, 0L);
  }

  void add(Activity activity, long count) {
    activities.merge(activity, count, Long::sum);
  }

  void onCounted(String counts) {
    for (String each : counts.strip().split(" ", -1)) {
      String[] pair = each.split("=", -1);
      add(Activity.valueOf(pair[0]), Long.parseLong(pair[1]));
    }
  }

  void onSent(String report) {
    int id = Integer.parseInt(report.substring(0, report.indexOf(' ')));
    String pairs = Line.textOf(report);
    for (int i = 0; i < pairs.length(); i += 2, id++) {
      Outcome outcome = Outcome.ofLetter(pairs.charAt(i));
      operations++;
      unsent.set(id, outcome.isUnsent());
      switch (outcome) {
        case COMPLETED -> {}
        case CONFIRMED -> confirmed.get(pairs.charAt(i + 1) - '0').set(id);
        case CANCELLED, CANCELLED_UNSENT -> cancelled++;
        case TIMED_OUT, TIMED_OUT_UNSENT -> timedOut++;
        case FAILED, FAILED_UNSENT -> failed++;
        case HUNG -> hung("put " + id);
      }
    }
  }

  /// A rank that is killed or closes takes with it what it had not yet checked.
  void onRestart(int rank, int nextId) {
    since[rank] = nextId;
  }

  /// A group may fail only if one of its members was killed.
  void onUngrouped(String who, String error, boolean memberKilled) {
    if (!error.isEmpty() && !memberKilled) {
      wrong(who + ": its group failed with all members alive: " + error);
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
    for (int rank = 0; rank < since.length; rank++) {
      BitSet missing = confirmed.get(rank);
      missing.andNot(arrived);
      for (int id = missing.nextSetBit(since[rank]); id >= 0; id = missing.nextSetBit(id + 1)) {
        wrong("put " + id + " completed, but its tensor never arrived at rank " + rank);
      }
    }
    unsent.stream()
        .filter(arrived::get)
        .forEach(id -> wrong("tensor " + id + " arrived, though its put's error ruled that out"));
  }

  void wrong(String what) {
    wrong++;
    complain("wrong: " + what);
  }

  void hung(String what) {
    hung++;
    complain("hung: " + what);
  }

  void leaked(String what) {
    leaked++;
    complain("leaked: " + what);
  }

  private void complain(String text) {
    // Without its ids, labels and counts.
    String wording = text.replaceAll("[^ ]*[0-9][^ ]*(?<!:)", "");
    if (complaints.merge(wording, 1, Integer::sum) <= MAX_COMPLAINTS) {
      log.accept(text);
    }
  }
}
