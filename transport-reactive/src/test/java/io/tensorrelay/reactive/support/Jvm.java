package io.tensorrelay.reactive.support;

import static org.assertj.core.api.Assertions.assertThat;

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
    Path output = Files.createTempFile("tensor-relay-test", ".log");
    List<String> command = new ArrayList<>();
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        "-Xmx" + heap,
        "-XX:TieredStopAtLevel=1",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        System.getProperty("java.class.path"),
        main.getName());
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
