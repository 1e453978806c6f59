package io.tensorrelay.kit.process;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.ServerSocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/// One process of a [Cluster], as the test's process sees it.
final class Child {
  private static final int LOG_TAIL = 6000;

  /// A note, and who sent it.
  record Event(Child from, Note note) {}

  private final int index;
  private final Path folder;
  private final Process process;
  private final CompletableFuture<Line> line = new CompletableFuture<>();
  private long logStart;

  Child(int index, BlockingQueue<Event> events) throws IOException {
    this.index = index;
    this.folder = Files.createTempDirectory("relay-kit");
    ServerSocketChannel server = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
    server.bind(UnixDomainSocketAddress.of(folder.resolve("line")));
    this.process = command().start();
    var _ =
        process
            .onExit()
            .thenRun(() -> line.completeExceptionally(new IOException("the process has exited")));
    Thread.ofPlatform().name("kit-child-" + index).daemon().start(() -> listen(server, events));
  }

  private ProcessBuilder command() {
    ProcessBuilder command =
        new ProcessBuilder(
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "-ea",
            "-Xmx512m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
            "--enable-native-access=ALL-UNNAMED",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel="
                + System.getProperty("tensorrelay.kit.log", "warn"),
            "-cp",
            System.getProperty("java.class.path"),
            ClusterMain.class.getName(),
            folder.resolve("line").toString());
    Map<String, String> environment = command.environment();
    environment.putAll(Spawned.asNcclHost("kit-" + index));
    environment.put("NVSHMEM_REMOTE_TRANSPORT", "none");
    environment.put("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo");
    return command.redirectErrorStream(true).redirectOutput(folder.resolve("log").toFile());
  }

  private void listen(ServerSocketChannel server, BlockingQueue<Event> events) {
    try {
      try (server) {
        line.complete(new Line(server.accept()));
      }
      while (true) {
        events.add(new Event(this, line.join().receive()));
      }
    } catch (IOException | ClassNotFoundException e) {
      events.add(new Event(this, new Note.Done("exited unexpectedly")));
    }
  }

  int index() {
    return index;
  }

  /// Forgets what the process has printed so far.
  void markLog() throws IOException {
    logStart = Files.size(folder.resolve("log"));
  }

  String log() throws IOException {
    byte[] all = Files.readAllBytes(folder.resolve("log"));
    int start = (int) Math.max(logStart, all.length - LOG_TAIL);
    return new String(all, start, all.length - start, StandardCharsets.UTF_8);
  }

  void send(Note note) throws IOException, InterruptedException {
    try {
      line.get(30, TimeUnit.SECONDS).send(note);
    } catch (ExecutionException | TimeoutException e) {
      throw new IOException("process " + index + " did not start: " + log(), e);
    }
  }

  void pause() throws IOException, InterruptedException {
    signal(process, "STOP");
    Path status = Path.of("/proc", String.valueOf(process.pid()), "status");
    Wait.untilAsserted(() -> assertThat(status).content().contains("(stopped)"));
  }

  void resume() throws IOException, InterruptedException {
    signal(process, "CONT");
  }

  static void signal(Process process, String name) throws IOException, InterruptedException {
    if (new ProcessBuilder("sh", "-c", "kill -" + name + " " + process.pid()).start().waitFor()
        != 0) {
      throw new IOException("could not signal process " + process.pid());
    }
  }

  boolean exitsCleanly() throws IOException, InterruptedException {
    send(new Note.Exit());
    return process.waitFor(10, TimeUnit.SECONDS) && process.exitValue() == 0;
  }

  void kill() {
    process.destroyForcibly().onExit().orTimeout(30, TimeUnit.SECONDS).join();
  }

  /// Kills the process and removes its files.
  void discard() throws IOException {
    kill();
    if (line.state() == Future.State.SUCCESS) {
      line.resultNow().close();
    }
    Files.deleteIfExists(folder.resolve("line"));
    Files.deleteIfExists(folder.resolve("log"));
    Files.deleteIfExists(folder);
  }
}
