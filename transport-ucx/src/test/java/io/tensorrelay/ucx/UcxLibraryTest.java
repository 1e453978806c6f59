package io.tensorrelay.ucx;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.Relay;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Spawned;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/// Each case has a process of its own, since one loads UCX only once.
class UcxLibraryTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  @TempDir Path folder;

  /// A rank whose peer never comes, so the error must not wait for one.
  static final class LoneRank {
    private LoneRank() {}

    public static void main(String[] args) {
      Relay.builder()
          .transport("ucx")
          .rendezvous("tcp://127.0.0.1:" + Ports.free())
          .rank(1)
          .worldSize(2)
          .connectTimeout(Duration.ofMinutes(5))
          .connect()
          .block();
    }
  }

  private String failureWith(Path library) {
    Map<String, String> variables = Map.of("TENSOR_RELAY_UCX_LIBRARY", library.toString());
    try (Spawned rank = new Spawned(folder, variables, Spawned.java(LoneRank.class))) {
      assertThat(rank.exitCode(LIMIT)).isOne();
      return rank.output();
    }
  }

  @Test
  void aMissingLibraryIsNamedWithTheSettingThatGaveIt() {
    assertThat(failureWith(folder.resolve("libucp.so.0")))
        .contains(
            "NativeFailureException: cannot load UCX: tried " + folder,
            "no such file",
            "TENSOR_RELAY_UCX_LIBRARY");
  }

  @Test
  void anOldLibraryIsRefusedWithBothVersions() throws IOException {
    assumeTrue(Files.isExecutable(Path.of("/usr/bin/cc")), "there is no C compiler");
    Path source =
        Files.writeString(
            folder.resolve("old.c"),
            "void ucp_get_version(int *a, int *b, int *c) { *a = 1; *b = 13; *c = 1; }");
    Path library = folder.resolve("libucp.so.0");
    List<String> compile = List.of("cc", "-shared", "-o", library.toString(), source.toString());
    try (Spawned cc = new Spawned(folder, Map.of(), compile)) {
      cc.assertSucceeds(LIMIT);
    }

    assertThat(failureWith(library)).contains(library + " is UCX 1.13.1, and 1.14 or newer");
  }
}
