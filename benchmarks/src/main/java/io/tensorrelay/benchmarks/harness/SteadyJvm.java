package io.tensorrelay.benchmarks.harness;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/// Starts a soak's JVMs, so that their [Usage] grows only with what the library holds.
public final class SteadyJvm {
  private SteadyJvm() {}

  /// The command for a main class. In a process with little work, `optimise` costs more than it
  /// saves.
  public static ProcessBuilder command(Class<?> main, boolean optimise, List<String> arguments) {
    List<String> command = new ArrayList<>();
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        // A fixed heap and fixed thread pools, so that what grows is the relay's.
        "-XX:+UseSerialGC",
        // Or a full collection would leave some garbage in place, and count it as in use.
        "-XX:MarkSweepDeadRatio=0",
        "-Xms128m",
        "-Xmx128m",
        "-XX:+AlwaysPreTouch",
        "-XX:-UsePerfData",
        "-XX:TieredStopAtLevel=" + (optimise ? 4 : 1),
        "-XX:CICompilerCount=2",
        "-XX:-UseDynamicNumberOfCompilerThreads",
        "-Dreactor.schedulers.defaultPoolSize=1",
        "-Dreactor.schedulers.defaultBoundedElasticSize=4",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        System.getProperty("java.class.path"),
        main.getName());
    command.addAll(arguments);
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().put("MALLOC_ARENA_MAX", "2");
    return builder;
  }
}
