package io.tensorrelay.benchmarks.harness;

import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import picocli.CommandLine;
import picocli.CommandLine.ExitCode;

/// How `bench` and `soak` start, check their options and report errors.
public final class Commands {
  private Commands() {}

  /// The command line of an annotated command.
  public static CommandLine of(Object command) {
    return new CommandLine(command)
        .setCaseInsensitiveEnumValuesAllowed(true)
        .setParameterExceptionHandler((error, _) -> {
          CommandLine line = error.getCommandLine();
          complain(line, String.valueOf(error.getMessage()));
          line.getErr().println("Try '" + line.getCommandName() + " --help'.");
          return ExitCode.USAGE;
        })
        .setExecutionExceptionHandler((error, line, _) -> {
          complain(line, Objects.requireNonNullElse(error.getMessage(), error.toString()));
          return ExitCode.SOFTWARE;
        });
  }

  /// Runs a command and exits. A launcher passes the command's name on, as the first argument.
  public static void runAndExit(CommandLine line, String[] args) {
    System.getProperties().putIfAbsent("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    int first = args.length > 0 && line.getCommandName().endsWith(" " + args[0]) ? 1 : 0;
    System.exit(line.execute(Arrays.copyOfRange(args, first, args.length)));
  }

  public static void complain(CommandLine line, String text) {
    text.lines().forEach(each -> line.getErr().println("tensor-relay: " + each));
    line.getErr().flush();
  }

  public static void require(boolean condition, String problem) {
    if (!condition) {
      throw new IllegalArgumentException(problem);
    }
  }

  public static void requireTransport(String transport, List<String> known) {
    require(
        known.contains(transport),
        "'" + transport + "' is not a transport: use " + String.join(", ", known));
  }
}
