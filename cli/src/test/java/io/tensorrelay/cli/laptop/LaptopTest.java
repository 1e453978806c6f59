package io.tensorrelay.cli.laptop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.kit.process.Spawned;
import java.io.File;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// Runs [Laptop] without what only Linux has. It is here, and not with the engine, so that the GPU
/// module is on the class path, as it is for an application that is deployed on GPUs.
@Tag("slow")
@Timeout(120)
class LaptopTest {
  private static final Duration LIMIT = Duration.ofSeconds(90);

  /// The JDK finds libc's functions through libsyslookup, and its own libraries through /proc.
  private static final String HIDE =
      """
      set -e
      mount --bind /dev/null "$JDK/lib/libsyslookup.so"
      mkdir "$FOLDER/dev"
      for name in null random urandom; do
        touch "$FOLDER/dev/$name"
        mount --bind "/dev/$name" "$FOLDER/dev/$name"
      done
      mount --rbind "$FOLDER/dev" /dev
      mount -t tmpfs none /sys
      mount -t tmpfs none /proc
      LD_LIBRARY_PATH="$JDK/lib" exec "$@"
      """;

  @TempDir Path folder;

  /// Netty chooses its ways by the system's name.
  @ParameterizedTest
  @ValueSource(strings = {"Linux", "Mac OS X", "Windows 11"})
  void testKitsServicesAndTcpWork(String system) {
    assumeTrue(canMount(), "mount namespaces cannot be made here");
    List<String> command = new ArrayList<>(List.of("unshare", "-rm", "sh", "-c", HIDE, "sh"));
    command.addAll(Spawned.java(Laptop.class, folder));
    int path = command.indexOf("-cp") + 1;
    command.set(
        path,
        Stream.of(command.get(path).split(File.pathSeparator, -1))
            .filter(entry -> !entry.contains("netty-transport-native-epoll"))
            .collect(Collectors.joining(File.pathSeparator)));
    command.addAll(
        path + 1,
        List.of(
            "-Dlaptop.name=" + system,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            // The JDK's own selector, which would be epoll too.
            "-Djava.nio.channels.spi.SelectorProvider=sun.nio.ch.PollSelectorProvider"));
    Map<String, String> places =
        Map.of("JDK", System.getProperty("java.home"), "FOLDER", folder.toString());

    try (Spawned laptop = new Spawned(folder, places, command)) {
      laptop.assertSucceeds(LIMIT);
      assertThat(laptop.output()).contains("all have passed").doesNotContain(" WARN ", " ERROR ");
    }
  }

  private boolean canMount() {
    List<String> probe = List.of("sh", "-c", "unshare -rm mount -t tmpfs none /proc");
    try (Spawned unshare = new Spawned(folder, Map.of(), probe)) {
      return unshare.exitCode(LIMIT) == 0;
    }
  }
}
