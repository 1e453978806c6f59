package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.assertFails;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.shm.SharedDirectory;
import io.tensorrelay.reactive.support.Certificates;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Who may call.
class ServiceAccessTest {
  private final Loopback all = new Loopback();

  @TempDir Path folder;

  @AfterEach
  void nothingLeaks() {
    all.close();
  }

  private Mono<Message> echo(ClientBuilder client) {
    return all.build(client)
        .route("echo")
        .call(Message.of("x", Tensor.zeros(DType.UINT8, Shape.of(3 << 20))));
  }

  @Test
  void offLoopbackAServerNeedsProtection() {
    StepVerifier.create(Loopback.server().listenOn("0.0.0.0:0").start())
        .verifyErrorSatisfies(e ->
            assertThat(e)
                .isInstanceOf(IllegalArgumentException.class)
                .hasMessageContainingAll("TENSOR_RELAY_SECRET", "TLS", "trustedNetwork"));
  }

  @Test
  void bothSidesProveTheSecret() {
    TensorServer server =
        all.start(Loopback.server().environment(Map.of("TENSOR_RELAY_SECRET", "sesame")));

    assertThat(echo(Loopback.client(server).secret("sesame")).block()).isNotNull();
    assertFails(
        echo(Loopback.client(server).secret("other")),
        Status.UNAVAILABLE,
        "do not have the same secret");
    assertFails(echo(Loopback.client(server)), Status.UNAVAILABLE, "do not have the same secret");
    assertFails(
        echo(Loopback.client(all.start(Loopback.server())).secret("sesame")),
        Status.UNAVAILABLE,
        "do not have the same secret");
  }

  @Test
  void tlsChecksTheServersNameAndCanRequireAClientsCertificate() throws Exception {
    Certificates own = Certificates.make(folder, "localhost");
    Certificates known = Certificates.make(folder, "gateway");
    TensorServer open = all.start(Loopback.server().tls(own.context()));
    TensorServer strict =
        all.start(
            Loopback.server()
                .tls(Certificates.context(own, known))
                .requireClientCertificates(true));
    Function<TensorServer, ClientBuilder> byName =
        server ->
            Loopback.client(server)
                .transport("tcp")
                .addresses("localhost:" + server.address().getPort());

    assertThat(echo(byName.apply(open).tls(Certificates.context(null, own))).block()).isNotNull();
    assertThat(echo(byName.apply(strict).tls(Certificates.context(known, own))).block())
        .isNotNull();
    assertFails(
        echo(Loopback.client(open).tls(Certificates.context(null, own))),
        Status.UNAVAILABLE,
        "No subject alternative names matching IP address 127.0.0.1");
    assertFails(
        echo(byName.apply(open).tls(known.context())), Status.UNAVAILABLE, "certification path");
    assertFails(
        echo(byName.apply(strict).tls(Certificates.context(null, own))),
        Status.UNAVAILABLE,
        "certificate");
    assertFails(echo(byName.apply(open)), Status.UNAVAILABLE, "TLS");
  }

  @Test
  void aServerFindsNoMarkInItsOwnFolderOrOutsideTheFolders() throws IOException {
    try (SharedDirectory own = new SharedDirectory(folder);
        SharedDirectory other = new SharedDirectory(folder)) {
      String theirs = other.mark("client-1");

      assertThat(own.finds(theirs, "client-1")).isTrue();
      assertThat(own.finds(theirs, "client-2")).isFalse();
      assertThat(own.finds(own.mark("client-1"), "client-1")).isFalse();
      assertThat(own.finds("./" + theirs, "client-1")).isFalse();
    }
  }

  @Test
  void aServerMapsOnlyFilesOfTheFolderThatItsClientHasProved() throws IOException {
    try (SharedDirectory own = new SharedDirectory(folder);
        SharedDirectory client = new SharedDirectory(folder)) {
      Mapper mapper = Mapper.host(own, client.mark("client-1") + "/");
      Allocation theirs = client.allocate(64, null);
      Allocation anothers = own.allocate(64, null);

      mapper.open(theirs.handle().getBytes(UTF_8), 64).free().run();
      assertThatThrownBy(() -> mapper.open(anothers.handle().getBytes(UTF_8), 64))
          .hasMessageContaining("not its own");
      Stream.of(theirs, anothers).forEach(allocation -> allocation.free().run());
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "host", "host:0", "host:99999", "tcp://host:1"})
  void aMalformedAddressIsRefusedAtOnce(String address) {
    assertThatThrownBy(() -> TensorClient.to(address))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("address");
  }
}
