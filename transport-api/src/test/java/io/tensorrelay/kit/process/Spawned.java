package io.tensorrelay.kit.process;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A child process of a test, with its output in a file. Closing kills it, and its children.
public final class Spawned implements AutoCloseable {
  private final Process process;
  private final Path log;

  public Spawned(Path folder, Map<String, String> environment, List<String> command) {
    try {
      log = Files.createTempFile(folder, "process", ".log");
      ProcessBuilder builder =
          new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile());
      builder.environment().putAll(environment);
      process = builder.start();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /// The command that runs a main class on this JVM's class path.
  public static List<String> java(Class<?> main, Object... arguments) {
    return Stream.concat(
            Stream.of(
                Path.of(System.getProperty("java.home"), "bin", "java"),
                "--enable-native-access=ALL-UNNAMED",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-cp",
                System.getProperty("java.class.path"),
                main.getName()),
            Stream.of(arguments))
        .map(String::valueOf)
        .toList();
  }

  /// What lets NCCL take processes on one GPU for ranks on different hosts.
  public static Map<String, String> asNcclHost(String name) {
    return Map.of(
        "NCCL_HOSTID",
        name,
        "NCCL_SOCKET_IFNAME",
        "lo",
        "NCCL_IB_DISABLE",
        "1",
        "NCCL_RAS_ENABLE",
        "0");
  }

  public void writeLine(String line) {
    try {
      process.getOutputStream().write((line + "\n").getBytes(UTF_8));
      process.getOutputStream().flush();
    } catch (IOException e) {
      throw new AssertionError("it has ended, after printing:\n" + output(), e);
    }
  }

  /// The rest of each whole line so far that starts with `prefix`.
  public List<String> lines(String prefix) {
    String text = output();
    return text.substring(0, text.lastIndexOf('\n') + 1)
        .lines()
        .filter(line -> line.startsWith(prefix))
        .map(line -> line.substring(prefix.length()))
        .toList();
  }

  public String output() {
    try {
      return new String(Files.readAllBytes(log), UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /// Waits until all have exited with 0, and fails with their output as soon as one has not.
  public static void assertSucceed(Duration limit, List<Spawned> all) {
    try {
      Flux.fromIterable(all)
          .flatMap(each -> Mono.fromFuture(each.process.onExit()))
          .doOnNext(ended -> assertThat(ended.exitValue()).as("an exit code").isZero())
          .blockLast(limit);
    } catch (RuntimeException e) {
      throw new AssertionError(
          all.stream()
              .map(each ->
                  "\nprocess "
                      + all.indexOf(each)
                      + ", "
                      + each.process
                      + ", printed:\n"
                      + each.output())
              .collect(Collectors.joining()),
          e);
    }
  }

  public void assertSucceeds(Duration limit) {
    assertSucceed(limit, List.of(this));
  }

  /// Sends a signal by its name, such as `TERM`.
  public void signal(String name) throws IOException, InterruptedException {
    Child.signal(process, name);
  }

  public boolean isAlive() {
    return process.isAlive();
  }

  /// Waits until it has exited, and fails with its output if it has not.
  public int exitCode(Duration limit) {
    var _ = Mono.fromFuture(process.onExit()).take(limit).block();
    assertThat(process.isAlive()).as(() -> "it is running, and printed:\n" + output()).isFalse();
    return process.exitValue();
  }

  @Override
  public void close() {
    process.descendants().forEach(ProcessHandle::destroyForcibly);
    process.destroyForcibly().onExit().join();
  }
}
