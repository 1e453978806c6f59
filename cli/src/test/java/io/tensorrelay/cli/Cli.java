package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// A command line in a process of its own, with the launcher's JVM options.
final class Cli implements AutoCloseable {
  private final Process process;
  private final CompletableFuture<String> firstLine = new CompletableFuture<>();
  private final CompletableFuture<String> out = new CompletableFuture<>();
  private final CompletableFuture<String> err = new CompletableFuture<>();

  Cli(Object... arguments) throws IOException {
    this(_ -> {}, List.of(arguments));
  }

  /// `log` gets each line of standard error as it comes.
  Cli(Consumer<String> log, List<?> arguments) throws IOException {
    this(java(Main.class, arguments), _ -> {}, log);
  }

  /// `lines` gets each line of standard output in the same way.
  Cli(ProcessBuilder builder, Consumer<String> lines, Consumer<String> log) throws IOException {
    process = builder.start();
    collect(process.inputReader().lines().peek(firstLine::complete).peek(lines), out);
    collect(process.errorReader().lines().peek(log), err);
    var _ = out.thenAccept(firstLine::complete);
  }

  static ProcessBuilder java(Class<?> main, List<?> arguments) {
    List<String> command = new ArrayList<>();
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        "-XX:+UseSerialGC",
        "-Xmn32m",
        "-cp",
        System.getProperty("java.class.path"),
        main.getName());
    arguments.stream().map(String::valueOf).forEach(command::add);
    ProcessBuilder builder = new ProcessBuilder(command);
    // The JVM would announce these on standard error.
    builder.environment().keySet().removeAll(Set.of("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"));
    return builder;
  }

  private static void collect(Stream<String> lines, CompletableFuture<String> text) {
    var _ =
        text.completeAsync(
            () -> lines.collect(Collectors.joining("\n")), Thread.ofPlatform().daemon()::start);
  }

  /// A loopback address whose port was free a moment ago.
  static String freeRendezvous() throws IOException {
    try (var socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return "tcp://127.0.0.1:" + socket.getLocalPort();
    }
  }

  Process process() {
    return process;
  }

  String firstLine() throws Exception {
    return firstLine.get();
  }

  String out() throws Exception {
    return out.get();
  }

  String err() throws Exception {
    return err.get();
  }

  /// The kernel's high-water mark, which counts shared memory, as last seen before the exit.
  CompletableFuture<Long> peakResidentBytes() {
    Path status = Path.of("/proc", Long.toString(process.pid()), "status");
    return Flux.interval(Duration.ofMillis(10), Schedulers.boundedElastic())
        .takeWhile(_ -> process.isAlive())
        .onBackpressureDrop()
        .concatMap(_ -> Mono.fromCallable(() -> Files.readAllLines(status)).onErrorComplete())
        .concatMapIterable(lines -> lines)
        .filter(line -> line.startsWith("VmHWM:"))
        .map(line -> Long.parseLong(line.replaceAll("\\D", "")) << 10)
        .last()
        .toFuture();
  }

  void assertSucceeds() throws Exception {
    assertThat(err()).isEmpty();
    assertThat(process.waitFor()).isZero();
  }

  void assertFails(int code, String cause) throws Exception {
    assertThat(err()).startsWith("tensor-relay: ").contains(cause).doesNotContain("\tat ");
    assertThat(process.waitFor()).isEqualTo(code);
    assertThat(out()).isEmpty();
  }

  @Override
  public void close() {
    process.destroyForcibly();
  }
}
