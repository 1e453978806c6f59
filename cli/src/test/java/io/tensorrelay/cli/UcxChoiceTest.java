package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.ucx.NeedsUcx;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.UnaryOperator;
import javax.net.ssl.SSLContext;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;

/// When a link may use `ucx`, and what it then says of it.
@NeedsUcx
class UcxChoiceTest {
  @TempDir Path folder;

  private static Transport chosen(UnaryOperator<RelayBuilder> settings) {
    String rendezvous = "tcp://127.0.0.1:" + Ports.free();
    List<Relay> relays =
        Flux.range(0, 2)
            .flatMapSequentialDelayError(
                rank ->
                    settings
                        .apply(Relay.builder().rendezvous(rendezvous).rank(rank).worldSize(2))
                        .option("direct", "false")
                        .device(Device.cpu())
                        .connectTimeout(Duration.ofSeconds(20))
                        .connect(),
                2,
                1)
            .collectList()
            .block();
    try {
      return relays.getFirst().transport(1, Device.cpu());
    } finally {
      relays.forEach(Relay::close);
    }
  }

  @Test
  void itsOwnTcpIsNotPassedOffAsRdma() {
    assertThat(chosen(builder -> builder.transport("ucx")))
        .isEqualTo(new Transport("ucx", "asked for by name; no RDMA, but tcp on lo"));
  }

  @Test
  void autoLeavesItAloneWithinAHost() {
    Transport transport = chosen(builder -> builder.sharedMemoryDirectory(Path.of("/proc/none")));

    assertThat(transport.name()).isEqualTo("tcp");
    assertThat(transport.reason()).containsPattern("ucx did not work: .* on one host");
  }

  @Test
  void itNeverBypassesTls() throws Exception {
    SSLContext tls = Pems.selfTrusting(folder, "localhost");

    assertThatThrownBy(() -> chosen(builder -> builder.transport("ucx").tls(tls)))
        .satisfies(error ->
            assertThat(Exceptions.unwrapMultiple(error))
                .anySatisfy(each ->
                    assertThat(each)
                        .isInstanceOf(NativeFailureException.class)
                        .hasMessageContaining("would bypass TLS")));
  }

  @Test
  void aClientCannotMakeAServerUseIt() {
    try (TensorServer server =
            TensorServer.builder()
                .listenOn("127.0.0.1:0")
                .route("echo", call -> call.requests())
                .bind()
                .block();
        TensorClient client =
            TensorClient.builder()
                .transport("ucx")
                .addresses("127.0.0.1:" + server.address().getPort())
                .build()) {
      assertThatThrownBy(() -> client.route("echo").call(Message.of()).block())
          .isInstanceOf(StatusException.class)
          .hasMessageContaining("a server has to ask for it by name");
    }
  }
}
