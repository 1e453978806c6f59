package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.harness.SoakResult;
import io.tensorrelay.benchmarks.harness.Usage;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import org.jspecify.annotations.Nullable;

/// The result of a run.
///
/// @param early the survivor after the warm-up, or null if the run stalled before that
/// @param end the survivor when it was last measured
record Report(
    Plan plan, Ledger ledger, Duration duration, @Nullable Usage early, @Nullable Usage end)
    implements SoakResult {
  @Override
  public boolean isClean() {
    return ledger.isClean();
  }

  private Map<String, Long> counts() {
    Map<String, Long> counts = new LinkedHashMap<>();
    counts.put("seed", plan.seed());
    counts.put("operations", ledger.operations);
    counts.put("delivered", ledger.delivered());
    counts.put("cancelled", ledger.cancelled);
    counts.put("timed_out", ledger.timedOut);
    counts.put("failed", ledger.failed);
    counts.put("kills", ledger.kills);
    counts.put("wrong", ledger.wrong);
    counts.put("hung", ledger.hung);
    counts.put("leaked", ledger.leaked);
    counts.put("seconds", duration.toSeconds());
    for (Activity activity : Activity.values()) {
      counts.put(activity.label(), ledger.count(activity));
    }
    return counts;
  }

  @Override
  public String toJson() {
    StringJoiner json = new StringJoiner(",", "{", "}");
    json.add("\"transport\":\"" + plan.transport() + "\"")
        .add("\"device\":\"" + plan.device() + "\"");
    counts().forEach((name, count) -> json.add("\"" + name + "\":" + count));
    if (early != null && end != null) {
      json.add("\"early\":" + early.toJson()).add("\"end\":" + end.toJson());
    }
    return json.toString();
  }

  @Override
  public String toText() {
    StringJoiner text = new StringJoiner("\n").add(plan.transport() + " on " + plan.device());
    counts()
        .forEach((name, count) -> text.add(String.format(Locale.ROOT, "%-24s %12d", name, count)));
    if (early != null && end != null) {
      text.add("").add(end.toTable("rank " + Plan.SURVIVOR, early));
    }
    return text.toString();
  }
}
