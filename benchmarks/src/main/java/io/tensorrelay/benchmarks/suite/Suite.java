package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Machine;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;

/// The rows that a run has picked, and their results.
public final class Suite {
  private final List<Row> rows;
  private final Results results = new Results();

  /// Picks the rows in whose names `only` is found.
  public Suite(Settings settings, Pattern only) {
    rows = Rows.all(settings).stream().filter(row -> only.matcher(row.name()).find()).toList();
    if (rows.isEmpty()) {
      throw new IllegalArgumentException("no row matches '" + only + "': --list names them");
    }
  }

  public List<String> names() {
    return rows.stream().map(Row::name).toList();
  }

  /// Measures every row, and returns whether all that ran delivered the right data.
  public boolean run(PrintWriter log) throws IOException, InterruptedException {
    List<Row> onGpu = rows.stream().filter(Row::needsGpu).toList();
    measure(rows.stream().filter(row -> !row.needsGpu()).toList(), log);
    if (!onGpu.isEmpty() && Machine.gpus() > 0) {
      measure(onGpu, log);
    } else {
      onGpu.forEach(
          row -> row.entries().forEach(entry -> results.markAbsent(entry.contender(), "no GPU")));
    }
    return !results.anyFailed();
  }

  private void measure(List<Row> some, PrintWriter log) throws IOException, InterruptedException {
    try (Rounds rounds = new Rounds(results, log)) {
      rounds.run(some);
    }
  }

  public String toText() {
    return Table.of(rows, results, Targets.judge(rows, results));
  }

  public String toJson() {
    return Json.of(rows, results, Targets.judge(rows, results));
  }

  public void plot(Path folder) throws IOException {
    Plots.write(folder, rows, results);
  }
}
