package io.tensorrelay.benchmarks;

import static io.tensorrelay.benchmarks.harness.Commands.require;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.calls.CallsBench;
import io.tensorrelay.benchmarks.decode.DecodeBench;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.CommonOptions;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.jmh.Micro;
import io.tensorrelay.benchmarks.links.LinksBench;
import io.tensorrelay.benchmarks.suite.Settings;
import io.tensorrelay.benchmarks.suite.Suite;
import io.tensorrelay.benchmarks.weights.WeightsBench;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Model.OptionSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/// The `bench` command.
@Command(
    name = "tensor-relay bench",
    description = "Measures transfers between two processes, and fails on wrong data.",
    footer = {
      "",
      "A missed target is never an error. The JSON of one case has p50_us, p99_us,",
      "per_second, gb_per_second, sender_heap_bytes and receiver_heap_bytes; with",
      "--floor, also floor, p50_ratio and throughput_ratio. That of --all has rows",
      "and targets.",
      "",
      "--self is for latency and stream. --nccl-library is for the relays and the",
      "NCCL floor, since PyTorch loads its own."
    },
    sortOptions = false)
public final class Bench implements Callable<Integer> {
  private static final List<String> OF_MANY = List.of("--only", "--rounds");
  private static final List<String> OF_ALL = List.of("--list", "--python", "--plots");
  private static final List<String> OF_WEIGHTS = List.of("--weights", "--rounds", "--nccl-library");

  private static final List<String> OF_LINKS =
      List.of(
          "--case",
          "--transport",
          "--bytes",
          "--peers",
          "--rounds",
          "--warmup",
          "--seconds",
          "--json");

  private static final List<String> OF_CALLS =
      List.of(
          "--case",
          "--transport",
          "--bytes",
          "--streams",
          "--named-streams",
          "--warmup",
          "--seconds",
          "--json",
          "--python",
          "--python-peer");

  @Mixin(name = "one")
  OneCase one = new OneCase();

  @Option(names = "--all", description = "Measures every case, with the floors and the peers.")
  boolean all;

  @Option(names = "--jmh", description = "Runs the microbenchmarks.")
  boolean jmh;

  @Option(
      names = "--weights",
      arity = "0..1",
      paramLabel = "MODEL",
      description = "Measures the path of push-weights, with a model or 2 GiB that it generates.")
  @Nullable String weights;

  @Option(names = "--only", paramLabel = "REGEX", description = "Picks rows of --all or --jmh.")
  Pattern only = Pattern.compile("");

  @Option(names = "--list", description = "Names the rows of --all, without running them.")
  boolean list;

  @Option(
      names = "--rounds",
      paramLabel = "N",
      description = "Of --all, --jmh, --weights, long-link or idle-peers; by default 3.")
  int rounds = 3;

  @Option(
      names = "--python",
      paramLabel = "FILE",
      description =
          "Has PyTorch for --all and decode, or grpcio for calls; by default python3, but for a single case TENSOR_RELAY_PYTHON first.")
  @Nullable String python;

  @Option(
      names = "--python-peer",
      paramLabel = "FOLDER",
      defaultValue = "${env:TENSOR_RELAY_PYTHON_PEER}",
      description =
          "Holds the package tensor_relay, for calls and decode; by default that of the checkout or bundle.")
  @Nullable Path pythonPeer;

  @Option(names = "--plots", paramLabel = "DIR", description = "Gets the two plots of --all.")
  @Nullable Path plots;

  @Option(
      names = "--idle",
      paramLabel = "STRATEGY",
      description = "spin, back-off (the default) or park.")
  String idle = "back-off";

  @Option(
      names = "--warmup",
      paramLabel = "SECONDS",
      description = "Untimed; by default 2, or 0.1 with --all.")
  @Nullable Double warmup;

  @Option(
      names = "--seconds",
      paramLabel = "SECONDS",
      description = "Timed; by default 2, or 0.2 with --all.")
  @Nullable Double seconds;

  @Mixin CommonOptions common = new CommonOptions();

  @Spec @Nullable CommandSpec spec;

  private Bench() {}

  public static void main(String[] args) {
    Commands.runAndExit(commandLine(), args);
  }

  static CommandLine commandLine() {
    return Commands.of(new Bench());
  }

  @Override
  public Integer call() throws Exception {
    CommandLine command = requireNonNull(spec).commandLine();
    Callable<Integer> run;
    try {
      checkModes(command);
      run = prepare(settings(), command);
    } catch (IllegalArgumentException e) {
      throw new ParameterException(command, e.getMessage());
    }
    try {
      return run.call();
    } finally {
      command.getOut().flush();
    }
  }

  /// Refuses an option that would have no effect.
  private void checkModes(CommandLine command) {
    require(!(jmh && (all || common.json)), "--jmh goes with neither --all nor --json");
    for (OptionSpec option : command.getParseResult().matchedOptions()) {
      String name = option.longestName();
      if (weights != null) {
        require(OF_WEIGHTS.contains(name), name + " does not go with --weights");
        continue;
      }
      require(
          !name.equals("--peers") || one.kind == Case.IDLE_PEERS,
          name + " needs --case idle-peers");
      if (one.kind.comparesLinks()) {
        require(OF_LINKS.contains(name), name + " does not go with --case " + one.kind);
        continue;
      }
      if (one.kind.hasWorker()) {
        require(
            OF_CALLS.contains(name) || (one.kind == Case.DECODE && name.equals("--land-on")),
            name + " does not go with --case " + one.kind);
        continue;
      }
      require(!name.equals("--python-peer"), name + " needs --case calls or decode");
      require(all || !OF_ALL.contains(name), name + " needs --all");
      require(all || jmh || !OF_MANY.contains(name), name + " needs --all or --jmh");
      boolean ofOne =
          requireNonNull(command.getCommandSpec().mixins().get("one")).findOption(name) != null;
      require(!ofOne || !(all || jmh), name + " is for a single case: pick rows with --only");
    }
  }

  private String python() {
    String usual =
        one.kind.hasWorker()
            ? System.getenv().getOrDefault("TENSOR_RELAY_PYTHON", "python3")
            : "python3";
    return python != null ? python : usual;
  }

  private Settings settings() {
    double untimed = warmup != null ? warmup : all ? 0.1 : 2;
    double timed = seconds != null ? seconds : all ? 0.2 : 2;
    require(untimed >= 0 && timed >= 0.001, "--seconds must be positive, and --warmup at least 0");
    require(rounds >= 1, "--rounds must be at least 1");
    IdleStrategy strategy =
        switch (idle) {
          case "spin" -> IdleStrategy.SPIN;
          case "back-off" -> IdleStrategy.BACK_OFF;
          case "park" -> IdleStrategy.PARK;
          default -> throw new IllegalArgumentException("--idle must be spin, back-off or park");
        };
    return new Settings(
        rounds,
        Duration.ofNanos((long) (untimed * 1e9)),
        Duration.ofNanos((long) (timed * 1e9)),
        strategy,
        python(),
        common.ncclLibrary,
        ThreadLocalRandom.current().nextLong());
  }

  private Callable<Integer> prepare(Settings settings, CommandLine command) {
    PrintWriter out = command.getOut();
    if (weights != null) {
      return new WeightsBench(weights, rounds, common.ncclLibrary);
    }
    if (jmh) {
      return () -> {
        Micro.run(only, rounds, settings.warmup(), settings.duration());
        return ExitCode.OK;
      };
    }
    if (all) {
      Suite suite = new Suite(settings, only);
      return () -> runAll(suite, out, command.getErr());
    }
    if (one.kind == Case.CALLS) {
      CallsBench calls = one.prepareCalls(settings, new Python(python(), pythonPeer));
      return () -> {
        out.println(calls.run(common.json, text -> Commands.complain(command, text)));
        return ExitCode.OK;
      };
    }
    if (one.kind == Case.DECODE) {
      DecodeBench decode = one.prepareDecode(settings, new Python(python(), pythonPeer));
      return () -> {
        out.println(decode.run(common.json));
        return ExitCode.OK;
      };
    }
    if (one.kind.comparesLinks()) {
      LinksBench links = one.prepareLinks(settings);
      return () -> {
        out.println(links.run(common.json));
        return ExitCode.OK;
      };
    }
    Callable<Report> single = one.prepare(settings);
    return () -> {
      Report report = single.call();
      out.println(common.json ? report.toJson() : report.toText());
      return ExitCode.OK;
    };
  }

  private int runAll(Suite suite, PrintWriter out, PrintWriter log)
      throws IOException, InterruptedException {
    if (list) {
      suite.names().forEach(out::println);
      return ExitCode.OK;
    }
    boolean right = suite.run(log);
    out.println(common.json ? suite.toJson() : suite.toText());
    if (plots != null) {
      suite.plot(plots);
    }
    return right ? ExitCode.OK : ExitCode.SOFTWARE;
  }
}
