package io.tensorrelay.reactive.support;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/// Runs a test's scene in a JVM of its own, for what would harm the other tests.
public final class Jvm {
  private Jvm() {}

  /// Returns the output of a main class, which must exit with 0.
  public static String run(Class<?> main, String heap, String... arguments)
      throws IOException, InterruptedException {
    return run(List.of(), List.of("-Xmx" + heap), main, arguments);
  }

  /// Runs in a network namespace that has only loopback, and 10.0.0.1 on it, after the shell
  /// command `setUp`. The test is skipped where no namespace can be made.
  public static String runIsolated(
      String setUp, List<String> options, Class<?> main, String... arguments)
      throws IOException, InterruptedException {
    String script = "ip link set lo up && ip address add 10.0.0.1/32 dev lo && " + setUp;
    assumeTrue(
        new ProcessBuilder("sh", "-c", "unshare -rn sh -c \"$0\"", script).start().waitFor() == 0,
        "network namespaces cannot be made here");
    return run(
        List.of("unshare", "-rn", "sh", "-c", script + " && exec \"$@\"", "sh"),
        options,
        main,
        arguments);
  }

  /// Runs under the command `launcher`, with JVM `options` that override the usual ones.
  public static String run(
      List<String> launcher, List<String> options, Class<?> main, String... arguments)
      throws IOException, InterruptedException {
    Path output = Files.createTempFile("tensor-relay-test", ".log");
    List<String> command = new ArrayList<>(launcher);
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        "-XX:TieredStopAtLevel=1",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        System.getProperty("java.class.path"));
    command.addAll(options);
    command.add(main.getName());
    Collections.addAll(command, arguments);
    Process process =
        new ProcessBuilder(command)
            .redirectErrorStream(true)
            .redirectOutput(output.toFile())
            .start();
    try {
      int exit = process.waitFor();
      String text = Files.readString(output);
      assertThat(exit).as(text).isZero();
      return text;
    } finally {
      process.destroyForcibly();
      Files.delete(output);
    }
  }
}
