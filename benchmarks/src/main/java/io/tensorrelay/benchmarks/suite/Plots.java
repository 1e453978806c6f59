package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Metric;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/// Plots a run's sweeps over size as SVG, with a panel for each route.
final class Plots {
  private Plots() {}

  static void write(Path folder, List<Row> rows, Results results) throws IOException {
    Files.createDirectories(folder);
    Files.writeString(
        folder.resolve("latency.svg"),
        plot(
            "Median latency of one put, in microseconds (lower is better)",
            rows,
            results,
            Metric.P50_US,
            Case.LATENCY));
    Files.writeString(
        folder.resolve("throughput.svg"),
        plot(
            "Throughput in GB/s, one at a time (solid) and pipelined (dashed)",
            rows,
            results,
            Metric.GB_PER_SECOND,
            Case.LATENCY,
            Case.STREAM));
  }

  private static String plot(
      String title, List<Row> rows, Results results, Metric metric, Case... kinds) {
    Chart chart = new Chart(title);
    for (Row row : rows) {
      for (Case kind : kinds) {
        for (Entry entry : row.sweeps(kind) ? row.entries() : List.<Entry>of()) {
          double value = results.median(entry, metric);
          if (value > 0) {
            chart.add(row.route(), entry.label(), kind == Case.STREAM, row.plan().bytes(), value);
          }
        }
      }
    }
    return chart.toSvg();
  }
}
