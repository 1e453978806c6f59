package io.tensorrelay.benchmarks.soak.services;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.SoakResult;
import io.tensorrelay.benchmarks.harness.Usage;
import java.util.Map;
import java.util.StringJoiner;

/// The result of a run.
///
/// @param early each measured process after the warm-up, unless the run stalled before that
/// @param end the same when they were last measured
record ServiceReport(
    ServicePlan plan,
    Map<String, Long> counts,
    boolean isClean,
    Map<String, Usage> early,
    Map<String, Usage> end)
    implements SoakResult {
  @Override
  public String toJson() {
    StringJoiner json = new StringJoiner(",", "{", "}");
    json.add("\"transport\":\"" + plan.transport() + "\"")
        .add("\"device\":\"" + plan.device() + "\"");
    counts.forEach((name, count) -> json.add("\"" + name + "\":" + count));
    end.forEach((process, usage) ->
        json.add(
            "\"%s\":{\"early\":%s,\"end\":%s}"
                .formatted(process, requireNonNull(early.get(process)).toJson(), usage.toJson())));
    return json.toString();
  }

  @Override
  public String toText() {
    StringJoiner text =
        new StringJoiner("\n").add("services, " + plan.transport() + " on " + plan.device());
    counts.forEach((name, count) -> text.add("%-24s %12s".formatted(name, count)));
    end.forEach((process, usage) ->
        text.add("").add(usage.toTable(process, requireNonNull(early.get(process)))));
    return text.toString();
  }
}
