package io.tensorrelay.cli;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/// Runs a command of this program in another process, and again whenever that ends.
final class Supervisor implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Supervisor.class);
  private static final Duration PAUSE = Duration.ofSeconds(1);

  private final Thread thread;

  Supervisor(String name, List<String> arguments) {
    ProcessBuilder builder = child(arguments);
    this.thread = Thread.ofPlatform().name(name).daemon().start(() -> keepAlive(name, builder));
  }

  /// A process for this program. Its standard input ends when this process does.
  static ProcessBuilder child(List<String> arguments) {
    List<String> command =
        new ArrayList<>(
            List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--enable-native-access=ALL-UNNAMED",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path"),
                Main.class.getName()));
    command.addAll(arguments);
    return new ProcessBuilder(command).inheritIO().redirectInput(Redirect.PIPE);
  }

  /// NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
  static ProcessBuilder asOwnHost(ProcessBuilder child, int rank) {
    child
        .environment()
        .putAll(
            Map.of(
                "NCCL_HOSTID",
                "tensor-relay-" + rank,
                "NCCL_SOCKET_IFNAME",
                "lo",
                "NCCL_IB_DISABLE",
                "1",
                "NCCL_RAS_ENABLE",
                "0"));
    return child;
  }

  /// For a child: exits when its parent does, however that ends.
  static void exitWithParent() {
    Thread.ofPlatform()
        .daemon()
        .start(() -> {
          try {
            System.in.transferTo(OutputStream.nullOutputStream());
          } catch (IOException e) {
            LOG.debug("Standard input failed", e);
          }
          System.exit(1);
        });
  }

  private static void keepAlive(String name, ProcessBuilder builder) {
    try {
      while (true) {
        Process process = builder.start();
        try {
          int code = process.waitFor();
          Thread.sleep(PAUSE);
          LOG.warn("The {} ended with code {}, and starts again", name, code);
        } finally {
          process.destroy();
        }
      }
    } catch (IOException e) {
      LOG.error("Cannot start the {}", name, e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  @Override
  public void close() {
    thread.interrupt();
  }
}
