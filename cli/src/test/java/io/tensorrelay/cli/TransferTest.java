package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

@Tag("slow")
class TransferTest {
  @TempDir Path in;
  @TempDir Path folder;

  private Path out;
  private String at;

  @BeforeEach
  void choosePlaces() throws IOException {
    out = folder.resolve("out.safetensors");
    at = "--rendezvous=" + Cli.freeRendezvous();
  }

  @ParameterizedTest
  @CsvSource({"auto, shm", "tcp, tcp"})
  void anAwkwardModelArrivesEqual(String asked, String used) throws Exception {
    Path model = Models.write(in.resolve("m.safetensors"), Models.awkward());
    Files.writeString(out, "old");
    try (Cli receive = new Cli("receive", out, at, "--transport", asked, "--device=cpu");
        Cli send = new Cli("send", in, at, "--transport", asked, "--device=cpu")) {
      send.assertSucceeds();
      assertThat(Files.mismatch(model, out)).isEqualTo(-1);
      receive.assertSucceeds();
      assertThat(send.out()).startsWith("Sent 25 tensors").contains("over " + used + " (");
      assertThat(receive.out()).startsWith("Received 25 tensors").endsWith("over " + used);
    }
    assertThat(folder.toFile().list()).containsExactly("out.safetensors");
  }

  @Test
  void aStoreOfItsOwnServesOneTransferAfterAnother() throws Exception {
    try (Cli store = new Cli("store", "--listen", "127.0.0.1:0")) {
      String running = "--rendezvous=" + store.firstLine().replace("Store listening on ", "");
      for (int tensors : List.of(0, 2)) {
        Path model = Models.write(in.resolve("m"), Models.of(tensors, 100));
        try (Cli send = new Cli("send", model, running, "--external-store");
            Cli receive = new Cli("receive", out, running)) {
          send.assertSucceeds();
          receive.assertSucceeds();
          assertThat(Files.mismatch(model, out)).isEqualTo(-1);
        }
      }
      try (Cli send = new Cli("send", in.resolve("m"), running)) {
        send.assertFails(1, "cannot serve a store");
      }
    }
  }

  @Test
  void badInputIsOneLineAndExitCodeTwo() throws Exception {
    Path model = Files.writeString(in.resolve("m"), "version https://git-lfs.github.com/spec/v1\n");
    try (Cli send = new Cli("send", model, at);
        Cli receive = new Cli("receive", folder.resolve("absent/out"), at)) {
      send.assertFails(2, model + ": a Git LFS pointer");
      receive.assertFails(2, "absent/out: no such file or folder");
      assertThat(send.err()).hasLineCount(1);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "--transport=udp, not a transport",
    "--device=tpu, not a device",
    "--timeout=0s, not a positive duration"
  })
  void badUsageIsExitCodeTwo(String option, String cause) throws Exception {
    try (Cli receive = new Cli("receive", out, at, option)) {
      receive.assertFails(2, cause);
    }
  }

  @Test
  void aSideThatIsLeftAloneTimesOut() throws Exception {
    Path model = Models.write(in.resolve("m"), Models.of(1, 1));
    try (Cli receive = new Cli("receive", out, at, "--timeout=500ms");
        Cli send = new Cli("send", model, "--rendezvous", Cli.freeRendezvous(), "--timeout=1s")) {
      receive.assertFails(1, "could not connect within 500 ms");
      send.assertFails(1, "could not connect within 1 s");
    }
    assertThat(folder).isEmptyDirectory();
  }

  @Test
  void theReceiversFailureIsTheSendersToo() throws Exception {
    Path model = Models.write(in.resolve("m"), Models.of(100, 1));
    Path doomed = Files.createDirectory(folder.resolve("doomed"));
    var anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    try (StoreServer server = StoreServer.listen(anyPort).block();
        Store store = Store.connect(server.address(), Duration.ofSeconds(30)).block()) {
      String running = "--rendezvous=" + StoreCommand.rendezvous(server);
      try (Cli receive = new Cli("receive", doomed.resolve("out"), running)) {
        // Its first key shows that it is past its own check of the folder.
        store.keyCount().repeat().any(keys -> keys > 0).block();
        Files.delete(doomed);
        try (Cli send = new Cli("send", model, running, "--external-store")) {
          receive.assertFails(1, "no such file or folder");
          send.assertFails(1, "no such file or folder");
        }
      }
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"SIGTERM", "SIGKILL", "sender leaves"})
  void anInterruptedTransferLeavesTheOldFileAlone(String how) throws Exception {
    Files.writeString(out, "old");
    RelayOptions options = new RelayOptions();
    options.transport = "shm";
    String rendezvous = Cli.freeRendezvous();
    try (Cli receive = new Cli("receive", out, "--rendezvous", rendezvous, "--transport=shm")) {
      try (Relay relay = options.builder(RelayOptions.SENDER, rendezvous).connect().block()) {
        TensorStream stream = relay.stream(RelayOptions.RECEIVER, ModelStream.NAME);
        byte[] json = Models.of(100, 1).toJson();
        Tensor manifest = relay.allocate(DType.UINT8, Shape.of(json.length)).copyFrom(json);
        Flux<Tensor> half = Flux.range(0, 50).map(_ -> relay.allocate(DType.UINT8, Shape.of(1)));
        stream.send(half.startWith(manifest), TransferOptions.DEFAULT.keepingOpen()).blockLast();
        switch (how) {
          case "SIGTERM" -> receive.process().toHandle().destroy();
          case "SIGKILL" -> receive.process().toHandle().destroyForcibly();
          default -> stream.close();
        }
        assertThat(receive.process().waitFor()).isNotZero();
      }
    }
    assertThat(out).hasContent("old");
    assertThat(folder.toFile().list()).containsExactly("out.safetensors");
  }

  @Timeout(300)
  @ParameterizedTest
  @ValueSource(strings = {"shm", "tcp"})
  void twoGigabytesTakeUnder512MebibytesASide(String transport) throws Exception {
    Path model = Models.write(in.resolve("m"), Models.of(128, 16 << 20));
    try (Cli send = new Cli("send", model, at, "--transport", transport);
        Cli receive = new Cli("receive", out, at, "--transport", transport)) {
      var sender = send.peakResidentBytes();
      var receiver = receive.peakResidentBytes();
      send.assertSucceeds();
      receive.assertSucceeds();
      assertThat(sender.get()).isBetween(32L << 20, 512L << 20);
      assertThat(receiver.get()).isBetween(32L << 20, 512L << 20);
    }
    assertThat(Files.mismatch(model, out)).isEqualTo(-1);
  }
}
