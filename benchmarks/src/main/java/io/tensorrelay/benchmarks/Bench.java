package io.tensorrelay.benchmarks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/// The `bench` command.
@Command(
    name = "tensor-relay bench",
    description = "Measures transfers between two processes, and fails on wrong data.",
    sortOptions = false)
public final class Bench implements Callable<Integer> {
  private static final List<String> TRANSPORTS =
      List.of(Transport.AUTO, "shm", "tcp", "cuda-ipc", "nccl");
  private static final List<String> UNITS = List.of("", "KiB", "MiB", "GiB");
  private static final Pattern SIZE = Pattern.compile("([0-9]{1,12})(|KiB|MiB|GiB)");
  private static final long MAX_BYTES = 1L << 40;
  private static final int MAX_STREAMS = 65_536;

  @Option(
      names = "--transport",
      paramLabel = "NAME",
      description = "auto (the default), shm, tcp, cuda-ipc or nccl.")
  String transport = Transport.AUTO;

  @Option(
      names = "--case",
      paramLabel = "CASE",
      description = "latency (the default) for one put at a time, or stream for a pipeline.")
  Plan.Case kind = Plan.Case.LATENCY;

  @Option(
      names = "--bytes",
      paramLabel = "N",
      description = "The size of a tensor, such as 4096 (the default) or 16MiB.")
  String bytes = "4096";

  @Option(names = "--streams", paramLabel = "N", description = "Named streams to run at once.")
  int streams = 1;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description = "cpu or cuda:N. By default cpu for shm and tcp, and otherwise a GPU if any.")
  @Nullable String device;

  @Option(names = "--floor", description = "Also measures native code, for shm and cuda-ipc.")
  boolean floor;

  @Option(names = "--json", description = "Prints one JSON object.")
  boolean json;

  @Option(names = "--warmup", paramLabel = "SECONDS", description = "Untimed; by default 2.")
  double warmup = 2;

  @Option(names = "--seconds", paramLabel = "SECONDS", description = "Timed; by default 2.")
  double seconds = 2;

  @Option(names = "--nccl-library", paramLabel = "FILE", description = "The libnccl.so.2 to load.")
  String ncclLibrary = "";

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  boolean help;

  @Spec @Nullable CommandSpec spec;

  private Bench() {}

  public static void main(String[] args) {
    quietLogs();
    // A launcher passes the command's name on.
    int first = args.length > 0 && args[0].equals("bench") ? 1 : 0;
    System.exit(commandLine().execute(Arrays.copyOfRange(args, first, args.length)));
  }

  static void quietLogs() {
    System.getProperties().putIfAbsent("org.slf4j.simpleLogger.defaultLogLevel", "warn");
  }

  static CommandLine commandLine() {
    return new CommandLine(new Bench())
        .setCaseInsensitiveEnumValuesAllowed(true)
        .setParameterExceptionHandler((error, _) -> {
          report(error.getCommandLine(), error);
          error.getCommandLine().getErr().println("Try 'tensor-relay bench --help'.");
          return ExitCode.USAGE;
        })
        .setExecutionExceptionHandler((error, command, _) -> {
          report(command, error);
          return ExitCode.SOFTWARE;
        });
  }

  private static void report(CommandLine command, Exception error) {
    Objects.requireNonNullElse(error.getMessage(), error.toString())
        .lines()
        .forEach(line -> command.getErr().println("tensor-relay: " + line));
  }

  @Override
  public Integer call() throws IOException, InterruptedException {
    CommandLine command = requireNonNull(spec).commandLine();
    Plan plan;
    try {
      plan = plan();
    } catch (IllegalArgumentException e) {
      throw new ParameterException(command, e.getMessage());
    }
    Report report = Harness.run(plan, plan);
    if (floor) {
      report = report.withFloor(Floor.measure(plan));
    }
    PrintWriter out = command.getOut();
    out.println(json ? report.toJson() : report.toText().stripTrailing());
    out.flush();
    return ExitCode.OK;
  }

  private Plan plan() {
    require(
        TRANSPORTS.contains(transport),
        "'" + transport + "' is not a transport: use " + String.join(", ", TRANSPORTS));
    require(streams >= 1 && streams <= MAX_STREAMS, "--streams must be from 1 to " + MAX_STREAMS);
    require(streams == 1 || kind == Plan.Case.STREAM, "--streams needs --case stream");
    require(warmup >= 0 && seconds >= 0.001, "--seconds must be positive, and --warmup at least 0");
    boolean onHost = transport.equals("shm") || transport.equals("tcp");
    Plan plan =
        new Plan(
            transport,
            kind,
            size(),
            streams,
            device != null ? Device.parse(device) : onHost ? Device.cpu() : null,
            Duration.ofNanos((long) (warmup * 1e9)),
            Duration.ofNanos((long) (seconds * 1e9)),
            ncclLibrary,
            ThreadLocalRandom.current().nextLong());
    require(!floor || Floor.exists(plan), "--floor needs shm on the host, or cuda-ipc on a GPU");
    return plan;
  }

  private long size() {
    Matcher size = SIZE.matcher(bytes);
    require(size.matches(), "'" + bytes + "' is not a size, such as 4096 or 16MiB");
    long number = Long.parseLong(size.group(1));
    int shift = 10 * UNITS.indexOf(size.group(2));
    require(number >= 1 && number <= MAX_BYTES >> shift, "--bytes must be from 1 to 1024GiB");
    return number << shift;
  }

  private static void require(boolean condition, String problem) {
    if (!condition) {
      throw new IllegalArgumentException(problem);
    }
  }
}
