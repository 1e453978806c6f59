package io.tensorrelay.cli;

import io.tensorrelay.tensor.Device;
import java.io.PrintWriter;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Objects;
import org.slf4j.LoggerFactory;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.ScopeType;
import picocli.CommandLine.UnmatchedArgumentException;
import reactor.core.publisher.Hooks;

/// Parses the command line, and turns each failure into one line and an exit code.
@Command(
    name = "tensor-relay",
    description = "Moves tensors between processes.",
    subcommands = {
      DemoCommand.class,
      SendCommand.class,
      ReceiveCommand.class,
      ListenCommand.class,
      CallCommand.class,
      PushWeightsCommand.class,
      StoreCommand.class,
      EchoCommand.class,
      ServeCommand.class,
      KvCacheCommand.class,
      ExpertsCommand.class,
      DoctorCommand.class,
      DemoRank.class,
      TrialRank.class
    },
    footer = {
      "  bench    Measures latency and throughput: see 'tensor-relay bench --help'.",
      "  soak     Checks for wrong data, hangs and leaks: see 'tensor-relay soak --help'.",
      "",
      "Exit codes: 0 for success, 1 for a failed transfer or call, 2 for bad usage or input."
    })
public final class Main {
  private static final String LOG_LEVEL = "org.slf4j.simpleLogger.defaultLogLevel";
  private static final String LINK_LOG_LEVEL =
      "org.slf4j.simpleLogger.log.io.tensorrelay.reactive.engine.link";

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      scope = ScopeType.INHERIT,
      description = "Shows this help.")
  boolean help;

  @Option(
      names = {"-v", "--verbose"},
      scope = ScopeType.INHERIT,
      description = "Logs what the relay does, and shows stack traces.")
  boolean verbose;

  final Exit exit = new Exit();

  private Main() {}

  public static void main(String[] args) {
    System.exit(new Main().execute(args));
  }

  private int execute(String[] args) {
    try {
      return new CommandLine(this)
          .setExpandAtFiles(false)
          .setCaseInsensitiveEnumValuesAllowed(true)
          .registerConverter(Device.class, Arguments.converter(Device::parse))
          .registerConverter(Duration.class, Arguments.converter(Arguments::duration))
          .registerConverter(InetSocketAddress.class, Arguments.converter(Arguments::address))
          .setParameterExceptionHandler((error, _) -> misused(error))
          .setExecutionExceptionHandler((error, command, _) -> failed(error, command.getErr()))
          .setExecutionStrategy(parsed -> {
            setUpLogging();
            return new CommandLine.RunLast().execute(parsed);
          })
          .execute(args);
    } finally {
      exit.reported();
    }
  }

  private void setUpLogging() {
    System.getProperties().putIfAbsent(LOG_LEVEL, verbose ? "info" : "warn");
    // A lost link is the command's error, so the log need not say it too.
    System.getProperties().putIfAbsent(LINK_LOG_LEVEL, verbose ? "info" : "error");
    // A cancelled read or write fails too, after the failure that is reported.
    Hooks.onErrorDropped(error -> LoggerFactory.getLogger(Main.class).info("Also failed", error));
  }

  private static int misused(ParameterException error) {
    CommandLine command = error.getCommandLine();
    PrintWriter err = command.getErr();
    report(err, error);
    if (command.getParent() == null && !UnmatchedArgumentException.printSuggestions(error, err)) {
      command.usage(err);
    } else {
      err.println("Try '" + command.getCommandSpec().qualifiedName() + " --help'.");
    }
    return ExitCode.USAGE;
  }

  private int failed(Exception error, PrintWriter err) {
    report(err, error);
    if (verbose) {
      error.printStackTrace(err);
    }
    return error instanceof BadInputException ? ExitCode.USAGE : ExitCode.SOFTWARE;
  }

  private static void report(PrintWriter err, Exception error) {
    String message = Objects.requireNonNullElse(error.getMessage(), error.toString());
    // Part of it may be a peer's text.
    err.println("tensor-relay: " + message.replaceAll("\\p{Cc}+", " "));
  }
}
