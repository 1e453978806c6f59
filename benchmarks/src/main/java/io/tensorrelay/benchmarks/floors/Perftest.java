package io.tensorrelay.benchmarks.floors;

import io.tensorrelay.benchmarks.harness.AbsentException;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/// UCX's own `ucx_perftest`, as the floor of `ucx`. A latency is its round trip, as a put's is.
///
/// It has a relay's settings, and handles peer errors as that does, so that UCX chooses the same
/// path. Its server takes one connection on every address of the host, to begin a run.
public record Perftest(boolean onGpu) implements Contender {
  private static final Duration LIMIT = Duration.ofSeconds(60);
  private static final long TRIAL_BYTES = 256 << 20;

  /// Its last line. Times are of one message, in microseconds.
  private record Result(double percentile, double mean) {}

  @Override
  public List<ProcessBuilder> processes(Path folder) {
    return List.of(Worker.command(Perftest.class, find(), onGpu, folder));
  }

  /// Beside the library that the variable names, or else on the path.
  private static Path find() {
    return Stream.concat(
            Stream.ofNullable(System.getenv("TENSOR_RELAY_UCX_LIBRARY"))
                .map(library -> Path.of(library).resolveSibling("../bin")),
            Stream.of(System.getenv().getOrDefault("PATH", "").split(":", -1)).map(Path::of))
        .map(folder -> folder.resolve("ucx_perftest").toAbsolutePath())
        .filter(Files::isExecutable)
        .findFirst()
        .orElseThrow(
            () -> new AbsentException("the floor needs ucx_perftest, which is not on PATH"));
  }

  public static void main(String[] args) {
    Runs runs = new Runs(args[0], Boolean.parseBoolean(args[1]), Path.of(args[2], "output"));
    Worker.serve(Plan.SENDER, () -> runs);
  }

  private record Runs(String program, boolean onGpu, Path output) implements Worker.Side {
    /// It counts messages and not seconds, and gives one percentile a run.
    @Override
    public String run(Plan plan) throws IOException, InterruptedException {
      double nanosPerUnit = plan.kind() == Case.LATENCY ? 2000 : 1000;
      Result trial = measure(plan, Math.clamp(TRIAL_BYTES / plan.bytes(), 10, 2000), 50);
      long count = Math.max(10, (long) (plan.duration().toNanos() / (trial.mean() * nanosPerUnit)));
      Result usual = measure(plan, count, 50);
      String rate = "count=" + count + " nanos=" + (long) (count * usual.mean() * nanosPerUnit);
      if (plan.kind() != Case.LATENCY) {
        // Its percentiles then time the posting of a message, and not its arrival.
        return rate;
      }
      return String.format(
          Locale.ROOT,
          "%s p50=%.0f p99=%.0f",
          rate,
          usual.percentile() * nanosPerUnit,
          measure(plan, count, 99).percentile() * nanosPerUnit);
    }

    private Result measure(Plan plan, long count, int percentile)
        throws IOException, InterruptedException {
      int port = freePort();
      String test =
          "127.0.0.1 -e -z -f -v -t %s -m %s -s %s -n %s -w %s -R %s -O %s"
              .formatted(
                  plan.kind() == Case.LATENCY ? "tag_lat" : "tag_bw",
                  onGpu ? "cuda" : "host",
                  plan.bytes(),
                  count,
                  count / 10,
                  percentile,
                  plan.window());
      long deadlineNs = System.nanoTime() + LIMIT.plus(plan.duration()).toNanos();
      Process server = start(port, List.of(), Redirect.DISCARD);
      try {
        // The client gives up at once if the server is not listening yet.
        while (!ends(
            start(port, List.of(test.split(" ", -1)), Redirect.to(output.toFile())), deadlineNs)) {
          String said = Files.readString(output);
          if (!server.isAlive() || !said.contains("refused") || System.nanoTime() > deadlineNs) {
            throw new IOException("ucx_perftest failed: " + said);
          }
        }
      } finally {
        server.destroyForcibly().waitFor();
      }
      String[] columns = Files.readAllLines(output).getLast().split(",", -1);
      return new Result(Double.parseDouble(columns[1]), Double.parseDouble(columns[3]));
    }

    private Process start(int port, List<String> arguments, Redirect to) throws IOException {
      List<String> command = new ArrayList<>(List.of(program, "-p", Integer.toString(port)));
      command.addAll(arguments);
      ProcessBuilder builder =
          new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(to);
      builder.environment().putIfAbsent("UCX_NET_DEVICES", "lo");
      builder.environment().putIfAbsent("UCX_TLS", "^sm,cuda_ipc");
      builder.environment().putIfAbsent("UCX_TCP_TX_SEG_SIZE", "64K");
      return builder.start();
    }

    private static boolean ends(Process client, long deadlineNs) throws InterruptedException {
      try {
        return client.waitFor(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS)
            && client.exitValue() == 0;
      } finally {
        client.destroyForcibly();
      }
    }

    private static int freePort() throws IOException {
      try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
        return socket.getLocalPort();
      }
    }
  }
}
