package io.tensorrelay.reactive.engine.net;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.support.Jvm;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.publisher.Mono;

/// Class paths on which a jar is missing, or says that it is older.
class LibrariesTest {
  @TempDir Path folder;

  @ParameterizedTest
  @CsvSource({
    "reactor-netty-core, missing",
    "reactor-netty-core, 1.2.10",
    "netty-transport, 4.1.138.Final"
  })
  void everyWayInNamesWhatIsNeededAndWhatWasFound(String artifact, String version)
      throws Exception {
    List<String> classPath = new ArrayList<>();
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
      if (!entry.matches(".*/" + artifact + "-[0-9][^/]*")) {
        classPath.add(entry);
      } else if (!version.equals("missing")) {
        Path older = Files.copy(Path.of(entry), folder.resolve("older.jar"));
        try (FileSystem jar = FileSystems.newFileSystem(older)) {
          Files.writeString(
              jar.getPath("META-INF/MANIFEST.MF"),
              "Implementation-Version: " + version + "\n",
              StandardCharsets.UTF_8);
        }
        classPath.add(older.toString());
      }
    }

    String output =
        Jvm.run(
            List.of(),
            List.of("-cp", String.join(File.pathSeparator, classPath)),
            LibrariesTest.class);

    assertThat(output.lines().filter(line -> line.startsWith("failed: ")))
        .hasSize(4)
        .allSatisfy(line ->
            assertThat(line)
                .contains("Netty 4.2 and Reactor Netty 1.3", artifact + " is " + version));
  }

  public static void main(String[] args) {
    var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    for (Mono<?> start :
        List.of(
            Relay.builder().rank(0).worldSize(1).connect(),
            Group.builder().rank(0).worldSize(1).join(),
            StoreServer.listen(address),
            Store.connect(address, Duration.ofSeconds(1)))) {
      start
          .doOnError(error -> System.out.println("failed: " + error))
          .onErrorComplete()
          .block(Duration.ofSeconds(10));
    }
  }
}
