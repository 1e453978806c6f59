package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.support.Certificates;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.net.ConnectException;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import javax.net.ssl.SSLContext;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Who can reach a relay, and what they can do to it.
@Tag("slow")
class AccessTest {

  private final Meeting meeting = new Meeting();

  @TempDir Path folder;

  @AfterEach
  void close() {
    meeting.close();
  }

  @Test
  void aSecretComesFromTheBuilderOrTheEnvironment() {
    CompletableFuture<Relay> a = meeting.start(meeting.builder(0, 2).secret("sesame"));
    Relay b =
        meeting.connect(
            meeting.builder(1, 2).environment(Map.of(RelayBuilder.SECRET_VARIABLE, "sesame")));

    Meeting.deliver(a.join(), b, 64);
    assertThat(RelaySettings.of(meeting.builder(0, 2).secret("sesame")).toString())
        .doesNotContain("sesame");
  }

  @ParameterizedTest
  @ValueSource(strings = {"wrong", ""})
  void aRankWithoutTheSecretIsRefusedAndTheRightOneStillJoins(String guess) {
    Relay a = meeting.connect(meeting.builder(0, 2).secret("sesame").waitFor());

    StepVerifier.create(
            meeting
                .builder(1, 2)
                .environment(Map.of(RelayBuilder.SECRET_VARIABLE, guess))
                .connect())
        .verifyErrorSatisfies(error ->
            assertThat(error)
                .isInstanceOf(MismatchException.class)
                .hasMessage("rank 1 and rank 0 do not have the same secret"));

    assertThat(a.transport(1, Device.cpu()).name()).isEqualTo("none");
    Meeting.deliver(meeting.connect(meeting.builder(1, 2).secret("sesame")), a, 64);
  }

  @Test
  void aRankWithASecretDoesNotJoinOneWithout() {
    meeting.connect(meeting.builder(0, 2).waitFor());

    StepVerifier.create(meeting.builder(1, 2).secret("sesame").connect())
        .verifyError(MismatchException.class);
  }

  @Test
  void tlsCarriesFramesAndData() throws Exception {
    SSLContext trusted = context("trusted");
    CompletableFuture<Relay> a = meeting.start(meeting.builder(0, 2).transport("tcp").tls(trusted));
    Relay b = meeting.connect(meeting.builder(1, 2).transport("tcp").tls(trusted));

    Meeting.deliver(a.join(), b, 64);
    Meeting.deliver(b, a.join(), 9 << 20);
    CompletableFuture<?> ended = a.join().receive().then().toFuture();
    b.close();
    assertThat(ended.join()).isNull();
  }

  @Test
  void tlsKeepsOutPlainAndUntrustedRanks() throws Exception {
    Relay a = meeting.connect(meeting.builder(0, 2).tls(context("trusted")).waitFor());
    Duration brief = Duration.ofSeconds(1);

    StepVerifier.create(meeting.builder(1, 2).connectTimeout(brief).connect())
        .verifyError(RelayTimeoutException.class);
    StepVerifier.create(
            meeting.builder(1, 2).tls(context("stranger")).connectTimeout(brief).connect())
        .verifyError(RelayTimeoutException.class);
    assertThat(a.transport(1, Device.cpu()).name()).isEqualTo("none");
  }

  @Test
  void aListenerBindsOnlyItsOwnAddress() {
    meeting.connect(meeting.builder(0, 2).waitFor());
    meeting.connect(meeting.builder(1, 2).listenOn("127.0.0.2"));

    assertThat(List.of(meeting.card(0).getFirst(), meeting.card(1).getFirst()))
        .containsExactly("127.0.0.1", "127.0.0.2");
    assertThatThrownBy(
            () -> new Socket("127.0.0.3", Integer.parseInt(meeting.card(0).get(1))).close())
        .isInstanceOf(ConnectException.class);
  }

  @Test
  void aListenerOffLoopbackWithoutASecretIsRefusedAndToldWhatToSet() {
    RelayBuilder open = meeting.builder(0, 2).listenOn("0.0.0.0").waitFor();
    Map<String, String> trusting = Map.of(RelayBuilder.TRUSTED_NETWORK_VARIABLE, "1");
    for (Mono<?> start :
        List.of(
            open.connect(),
            open.environment(trusting).trustedNetwork(false).connect(),
            Group.builder().environment(Map.of()).newUniqueId("0.0.0.0"))) {
      assertThatThrownBy(start::block)
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContainingAll(
              "0.0.0.0",
              "TENSOR_RELAY_SECRET",
              "trustedNetwork(true)",
              "--trusted-network",
              "TENSOR_RELAY_TRUSTED_NETWORK=1");
    }
  }

  @Test
  void mutualTlsCountsAsASecret() throws Exception {
    assertThat(
            RelaySettings.of(meeting.builder(0, 2).tls(context("ours")))
                .access()
                .allowsOtherHosts())
        .isTrue();
  }

  @Test
  void theRankThatWaitedNamesTheSecretAfterTheOtherHasGone() {
    CompletableFuture<Relay> first =
        meeting.start(meeting.builder(0, 2).secret("one").connectTimeout(Duration.ofSeconds(2)));
    meeting.card(0);
    assertThatThrownBy(() -> meeting.connect(meeting.builder(1, 2).secret("two")))
        .hasMessageContaining("same secret");
    assertThatThrownBy(first::join).hasMessageContaining("same secret");
  }

  @Test
  void strayBytesCostOnlyTheirConnection() throws IOException {
    CompletableFuture<Relay> a = meeting.start(meeting.builder(0, 2).transport("tcp"));
    SplittableRandom random = new SplittableRandom(1);
    for (int i = 0; i < 200; i++) {
      byte[] stray = new byte[5 + random.nextInt(200)];
      random.nextBytes(stray);
      if (i % 2 == 0) {
        // A well-formed frame of the handshake, with nonsense inside.
        ByteBuffer.wrap(stray)
            .order(ByteOrder.LITTLE_ENDIAN)
            .putInt(stray.length - 4)
            .put((byte) 1);
      }
      sendUntilHungUpOn(meeting.card(0), stray);
    }
    Relay b = meeting.connect(meeting.builder(1, 2));
    sendUntilHungUpOn(
        meeting.card(0), "GET / HTTP/1.1\r\n\r\n".getBytes(StandardCharsets.US_ASCII));

    Meeting.deliver(a.join(), b, 64);
  }

  @Test
  void sharedMemoryIsItsOwnersAloneAndIsGoneAfterClose() throws IOException {
    try (Pair pair =
            Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder));
        Stream<Path> files = Files.walk(folder)) {
      assertThat(files.skip(1).toList())
          .hasSizeGreaterThan(4)
          .allSatisfy(file ->
              assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(file)))
                  .endsWith("------"));
      Meeting.deliver(pair.a(), pair.b(), 64);
    }

    assertThat(folder).isEmptyDirectory();
  }

  @Test
  void aPeersTextCannotForgeALineOrAnEscape() {
    String hostile = "x\n[main] ERROR forged\u001b[2J";
    try (Pair pair = Pair.connect(builder -> builder.engineId(hostile))) {
      TensorStream theirs = pair.b().stream(0, hostile);
      theirs.attributes().doOnSuccess(_ -> theirs.cancel(hostile)).subscribe();

      StepVerifier.create(pair.a().stream(1, hostile).receive())
          .verifyErrorSatisfies(error ->
              assertThat(error.getMessage())
                  .contains("x?[main] ERROR forged?[2J")
                  .doesNotContain("\n", "\u001b"));
    }
  }

  private static void sendUntilHungUpOn(List<String> card, byte[] bytes) throws IOException {
    try (Socket socket = new Socket(card.get(0), Integer.parseInt(card.get(1)))) {
      socket.setSoTimeout(5000);
      socket.getOutputStream().write(bytes);
      socket.getInputStream().readAllBytes();
    } catch (SocketException reset) {
      assertThat(reset).isNotInstanceOf(ConnectException.class);
    }
  }

  /// A context that holds a fresh self-signed key, and trusts only that.
  private SSLContext context(String name) throws Exception {
    return Certificates.make(folder, name).context();
  }
}
