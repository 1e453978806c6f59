package io.tensorrelay.benchmarks.harness;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;

/// A Java process of a [Contender]: how it is started, and the loop that it runs.
public final class Worker {
  /// One side of a contender.
  public interface Side extends AutoCloseable {
    /// Plays this side of a trial, and returns its report.
    String run(Plan plan) throws IOException, InterruptedException;

    @Override
    default void close() {}
  }

  private Worker() {}

  /// The command for a main class, with the same JVM settings for every contender.
  public static ProcessBuilder command(Class<?> main, Object... arguments) {
    List<String> command = new ArrayList<>();
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        "-XX:+UseSerialGC",
        "-Xmn64m",
        "--sun-misc-unsafe-memory-access=allow",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        System.getProperty("java.class.path"),
        main.getName());
    Arrays.stream(arguments).map(Object::toString).forEach(command::add);
    return new ProcessBuilder(command);
  }

  /// Answers trials until the input ends, and then exits.
  public static void serve(int rank, Callable<Side> opener) {
    BlockingQueue<String> lines = new LinkedBlockingQueue<>();
    Thread.ofPlatform().daemon().start(() -> listen(lines));
    try (Side side = opener.call()) {
      System.out.println(Child.RESULT);
      for (String line = lines.take(); !line.isEmpty(); line = lines.take()) {
        long compiling = Costs.compilingMillis();
        String report = side.run(Plan.parse(line));
        Costs.settle();
        compiling = Costs.compilingMillis() - compiling;
        System.out.println(Child.RESULT + " " + report + " compiling" + rank + "=" + compiling);
      }
    } catch (Exception e) {
      System.err.println(
          (rank == Plan.SENDER ? "sender: " : "receiver: ")
              + Objects.requireNonNullElse(e.getMessage(), e.toString()));
      System.exit(1);
    }
    System.exit(0);
  }

  /// Leaves a note for the other rank, such as a port.
  public static void publish(Path file, int value) throws IOException {
    Path draft = file.resolveSibling(file.getFileName() + ".draft");
    Files.move(Files.writeString(draft, Integer.toString(value)), file);
  }

  public static int await(Path file) throws IOException, InterruptedException {
    while (!Files.exists(file)) {
      Thread.sleep(5);
    }
    return Integer.parseInt(Files.readString(file));
  }

  /// Only the parent holds the other end of this pipe, so it closes however the parent dies.
  private static void listen(Queue<String> lines) {
    try {
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
          .lines()
          .forEach(lines::add);
      lines.add("");
      Thread.sleep(Duration.ofSeconds(3));
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      Runtime.getRuntime().exit(1);
    }
  }
}
