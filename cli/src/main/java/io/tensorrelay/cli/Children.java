package io.tensorrelay.cli;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/// Runs commands of this program in other processes.
final class Children {
  private static final Logger LOG = LoggerFactory.getLogger(Children.class);

  private Children() {}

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
}
