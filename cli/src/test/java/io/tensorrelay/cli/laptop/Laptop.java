package io.tensorrelay.cli.laptop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.netty.channel.epoll.Epoll;
import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.group.Group;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.reactive.testing.TestServers;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.Linker;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;

/// What a developer's tests do, for [LaptopTest].
final class Laptop {
  /// Several chunks.
  private static final int[] VALUES = IntStream.range(0, 1 << 20).toArray();

  private Laptop() {}

  static void main(String[] arguments) throws IOException {
    Path folder = Path.of(arguments[0]);
    // Not on the command line, where the JDK's own classes would take it for true.
    System.setProperty("os.name", System.getProperty("laptop.name"));
    assertLinuxIsHidden();

    try (TestRelays relays = TestRelays.pair()) {
      assertMoves(relays.rank(0), relays.rank(1));
    }
    try (TestServers servers = new TestServers()) {
      servers.start("a", Laptop::addRoutes);
      assertAnswers(servers.client());
    }
    assertServes(TensorServer.builder());
    assertServes(TensorServer.builder().transport("tcp"));
    // As on Windows, a folder that has no POSIX permissions to keep other users out.
    try (FileSystem zip =
        FileSystems.newFileSystem(folder.resolve("shared.zip"), Map.of("create", true))) {
      assertServes(TensorServer.builder().sharedMemoryDirectory(zip.getPath("/")));
    }
    assertRanksMeet("tcp");
    assertRanksMeet("auto");
    var inFile =
        Group.builder().rendezvous("file://" + folder.resolve("store")).rank(0).worldSize(1);
    assertThatThrownBy(() -> inFile.join().block()).hasMessageContaining("needs Linux");
    IO.println("all have passed");
  }

  private static void assertLinuxIsHidden() {
    assertThat(Path.of("/dev/shm")).doesNotExist();
    assertThat(Path.of("/proc")).isEmptyDirectory();
    assertThat(Path.of("/sys")).isEmptyDirectory();
    assertThat(Linker.nativeLinker().defaultLookup().find("open")).isEmpty();
    assertThat(Epoll.isAvailable()).isFalse();
  }

  private static void assertServes(ServerBuilder builder) {
    addRoutes(builder.secret("sesame"));
    try (TensorServer server = builder.start().block();
        TensorClient client =
            TensorClient.builder()
                .addresses("127.0.0.1:" + server.address().getPort())
                .secret("sesame")
                .build()) {
      assertAnswers(client);
    }
  }

  private static void addRoutes(ServerBuilder builder) {
    builder
        .route("leased", call -> call.usingRequests(Mono::just))
        .route("blocking", Route.blocking(request -> request))
        .route("batched", Route.batched(1, Duration.ZERO, requests -> requests));
  }

  private static void assertAnswers(TensorClient client) {
    for (String route : new String[] {"leased", "blocking", "batched"}) {
      try (Tensor pooled = client.copyOf(DType.INT32, Shape.of(VALUES.length), VALUES)) {
        assertArrived(client.route(route).call(Message.of("x", pooled)).block().tensor("x"));
      }
    }
  }

  private static void assertRanksMeet(String transport) {
    String store = "tcp://127.0.0.1:" + Ports.free();
    var both =
        Mono.zip(
                rank(0, store).transport(transport).connect(),
                rank(1, store).transport(transport).connect())
            .block();
    try (Relay first = both.getT1();
        Relay second = both.getT2()) {
      assertMoves(first, second);
    }
  }

  private static RelayBuilder rank(int rank, String rendezvous) {
    return Relay.builder().rendezvous(rendezvous).rank(rank).worldSize(2);
  }

  private static void assertMoves(Relay from, Relay to) {
    var receiving = to.receive().next().toFuture();
    try (Tensor sent = from.copyOf(DType.INT32, Shape.of(VALUES.length), VALUES)) {
      from.put(sent).block();
    }
    try (Tensor received = receiving.join()) {
      assertArrived(received);
    }
  }

  private static void assertArrived(Tensor tensor) {
    assertThat(Arrays.mismatch(tensor.toIntArray(), VALUES))
        .as("the first wrong value")
        .isEqualTo(-1);
  }
}
