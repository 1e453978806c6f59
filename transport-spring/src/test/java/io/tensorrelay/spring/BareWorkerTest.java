package io.tensorrelay.spring;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.service.TensorClient;
import java.io.File;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;

/// A worker in a process of its own, without a web server, Actuator or meters.
@Tag("slow")
class BareWorkerTest {
  private static final Duration LIMIT = Duration.ofSeconds(40);
  private static final Pattern OPTIONAL =
      Pattern.compile(
          "^(micrometer-(core|jakarta|tracing)|spring-web|spring-boot-(?![0-9]|autoconfigure-))");

  @TempDir Path folder;

  @EnableAutoConfiguration
  static class Main {
    static void main(String[] arguments) {
      ManagedServer server =
          SpringApplication.run(Main.class, arguments).getBean(ManagedServer.class);
      Thread main = Thread.currentThread();
      Thread.ofVirtual()
          .start(() -> {
            try {
              main.join();
              IO.println("port " + server.address().getPort());
            } catch (InterruptedException e) {
              throw new AssertionError(e);
            }
          });
    }

    @TensorRoute
    Message readLine() {
      IO.println("reading");
      return Message.of("line", IO.readln());
    }
  }

  @Test
  void itOutlivesMainAndDrainsOnSigterm() throws Exception {
    try (Spawned worker = start("--" + App.ANY_PORT)) {
      Wait.until(
          "main has ended", LIMIT, () -> !worker.lines("port ").isEmpty() || !worker.isAlive());
      assertThat(worker.lines("port ")).as(worker::output).hasSize(1);
      try (TensorClient client = TensorClient.to("127.0.0.1:" + worker.lines("port ").getFirst())) {
        CompletableFuture<Message> running = client.route("readLine").call(Message.of()).toFuture();
        Wait.until("the call runs", () -> !worker.lines("reading").isEmpty());

        worker.signal("TERM");
        Wait.until("it drains", () -> !client.health().block().getFirst().isReady());
        worker.writeLine("last words");

        assertThat(running.join().string("line")).isEqualTo("last words");
      }
      assertThat(worker.exitCode(LIMIT)).isEqualTo(128 + 15);
      assertThat(worker.output()).doesNotContain("WARN", "ERROR");
    }
  }

  @Test
  void bootReportsAWrongPropertyWithoutAStackTrace() {
    try (Spawned worker = start("--" + App.ANY_PORT, "--tensorrelay.server.device=tpu")) {
      assertThat(worker.exitCode(LIMIT)).isEqualTo(1);
      assertThat(worker.output())
          .contains(
              "APPLICATION FAILED TO START", "tensorrelay.server.device: 'tpu' is not a device")
          .doesNotContain("\tat ");
    }
  }

  private Spawned start(Object... arguments) {
    List<String> command = new ArrayList<>(Spawned.java(Main.class, arguments));
    int path = command.indexOf("-cp") + 1;
    command.set(
        path,
        Stream.of(command.get(path).split(File.pathSeparator, -1))
            .filter(entry -> !OPTIONAL.matcher(new File(entry).getName()).find())
            .collect(Collectors.joining(File.pathSeparator)));
    return new Spawned(folder, Map.of(), command);
  }
}
