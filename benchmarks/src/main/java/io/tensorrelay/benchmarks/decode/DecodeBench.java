package io.tensorrelay.benchmarks.decode;

import io.tensorrelay.Transport;
import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.stream.Stream;

/// Runs a decode loop with each way of sending its rows to a JVM, in turn with sending nothing.
///
/// An *awaited* step starts when the last one's rows have gone, or for puts have arrived. An
/// *overlapped* one is queued a step ahead.
public record DecodeBench(
    Plan plan, String transport, boolean namedStreams, Device landing, Python python) {
  public static final int USUAL_ROWS = 32;
  private static final String SCRIPT = "decode_loop.py";
  private static final List<String> PACES = List.of("awaited", "overlapped");

  public DecodeBench {
    Commands.requireTransport(transport, List.of(Transport.AUTO, "shm", "tcp", "cuda-ipc"));
    Commands.require(
        plan.streams() >= 1 && plan.streams() <= 4096, "--streams must be from 1 to 4096 rows");
    Commands.require(
        plan.bytes() % Integer.BYTES == 0 && plan.bytes() <= 1 << 20,
        "a row's --bytes must be a multiple of 4, and at most 1MiB");
  }

  /// Returns the report.
  public String run(boolean json) throws IOException, InterruptedException {
    String carrier = namedStreams ? "streams" : "services";
    Contender pair =
        folder -> {
          Python.unpack(DecodeBench.class, List.of(SCRIPT), folder);
          return List.of(
              python.command(
                  List.of(
                      folder.resolve(SCRIPT).toString(), folder.toString(), carrier, transport)),
              Worker.command(DecodeGateway.class, folder, carrier, transport, landing));
        };
    try (Session session = Session.start(pair)) {
      Figures figures = session.run(plan);
      if (!figures.text("sent").equals(figures.text("received"))) {
        throw new IllegalStateException(
            "wrong data: %s rows went, and %s came"
                .formatted(figures.text("sent"), figures.text("received")));
      }
      return json ? toJson(figures) : toText(figures);
    }
  }

  private List<String> ways() {
    return Stream.of("nothing", "send", "replay", "puts").limit(namedStreams ? 4 : 3).toList();
  }

  private static double micros(Figures figures, String pace, String way) {
    return Double.parseDouble(figures.text(pace + "_" + way)) / 1e3;
  }

  private String toText(Figures figures) {
    StringJoiner text = new StringJoiner("\n");
    text.add(
        "%s to %s: a step sends %s rows of %s bytes"
            .formatted(transport, landing, plan.streams(), plan.bytes()));
    text.add("%-10s%21s%21s".formatted("", "awaited us", "overlapped us"));
    for (String way : ways()) {
      StringBuilder line = new StringBuilder("%-10s".formatted(way));
      for (String pace : PACES) {
        double step = micros(figures, pace, way);
        line.append(
            String.format(
                Locale.ROOT,
                "%12.1f %+7.2f%%",
                step,
                100 * (step / micros(figures, pace, "nothing") - 1)));
      }
      text.add(line);
    }
    return text.add(
            Boolean.parseBoolean(figures.text("cuda"))
                ? "The JVM has loaded CUDA"
                : "The JVM has not loaded CUDA")
        .toString();
  }

  private String toJson(Figures figures) {
    StringJoiner json = new StringJoiner(",", "{", "}");
    json.add(
        "\"transport\":\"%s\",\"device\":\"%s\",\"case\":\"decode\",\"bytes\":%s,\"streams\":%s,\"count\":%s,\"jvm_has_cuda\":%s"
            .formatted(
                transport,
                landing,
                plan.bytes(),
                plan.streams(),
                figures.text("sent"),
                figures.text("cuda")));
    for (String pace : PACES) {
      ways()
          .forEach(way ->
              json.add(
                  String.format(
                      Locale.ROOT, "\"%s_%s_us\":%.1f", pace, way, micros(figures, pace, way))));
    }
    return json.toString();
  }
}
