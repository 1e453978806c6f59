package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.publisher.Mono;

/// What `call` does whoever serves it. [ListenSuite] has the rest.
class CallCommandTest {
  @TempDir Path folder;

  private static String deadAddress() throws IOException {
    return Cli.freeRendezvous().replace("tcp://", "");
  }

  private static TensorServer serve(ServerBuilder builder) {
    return builder
        .id("here")
        .transport("tcp")
        .device(Device.cpu())
        .drainOnShutdown(false)
        .start()
        .block();
  }

  private static String addressOf(TensorServer server) {
    return "127.0.0.1:" + server.address().getPort();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "7 | 7 | int",
        "-0.5 | -0.5 | float",
        "1e3 | 1000.0 | float",
        "99999999999999999999 | 1.0E20 | float",
        "true | true | bool",
        "\"7\" | 7 |",
        "\"a\\u0062\" | ab |",
        "007 | 007 |",
        "1 2 | 1 2 |",
        "a=b | a=b |",
        "null | null |",
        "[1] | [1] |",
        "NaN | NaN |",
        "'' | '' |",
        "\"open | \"open |"
      })
  void aValueIsTypedAsJsonWouldBe(String given, String text, String type) {
    Message message = RequestValues.of(List.of("key=" + given));

    assertThat(message.string("key")).isEqualTo(text);
    assertThat(message.attributes().get(":type:key")).isEqualTo(type);
  }

  @Test
  void aDeadAddressIsUnavailable() throws Exception {
    assertThat(CallLine.of(deadAddress(), "echo", "--times=2"))
        .hasSize(2)
        .allMatch(line -> line.status().equals("UNAVAILABLE") && line.server() == null);
  }

  @Test
  void repliesAndTheStatusAreShown() throws Exception {
    Handler handler =
        call -> {
          call.trailer("seen", call.headers().get("user"));
          return call.requests().concatWith(Mono.error(Status.NOT_FOUND.error("no more")));
        };
    try (TensorServer server = serve(TensorServer.builder().route("twice", handler));
        Cli call =
            new Cli(
                "call",
                addressOf(server),
                "twice",
                "--with=text=hello",
                "--header=user=ada",
                "--affinity=key")) {
      assertThat(call.out())
          .matches(
              "\\{text=hello}\nNOT_FOUND: no more \\(1 message from here in .* ms\\) \\{seen=ada}");
      assertThat(call.process().waitFor()).isOne();
    }
  }

  @Test
  @Tag("slow")
  void healthNeedsEveryServerToBeReady() throws Exception {
    try (TensorServer server = serve(TensorServer.builder())) {
      String dead = deadAddress();
      try (Cli one = new Cli("call", addressOf(server), "--health");
          Cli two = new Cli("call", addressOf(server) + "," + dead, "--health")) {
        one.assertSucceeds();
        assertThat(two.out().lines())
            .containsExactly(
                addressOf(server) + " (here): ready", dead + ": nothing listens there");
        assertThat(two.process().waitFor()).isOne();
      }
      server.setReady(false);
      try (Cli probe = new Cli("call", addressOf(server), "--health", "--json")) {
        assertThat(probe.out()).contains("\"server\":\"here\",\"ready\":false");
        assertThat(probe.process().waitFor()).isOne();
      }
    }
  }

  @Tag("slow")
  @ParameterizedTest
  @CsvSource({
    "call 127.0.0.1:1, name a ROUTE",
    "call 127.0.0.1 echo, needs a port",
    "call 127.0.0.1:1 --health --times=2, does not go with --times",
    "call 127.0.0.1:1 echo --out=o --times=2, replies of one call",
    "call 127.0.0.1:1 echo --with=count, KEY=VALUE",
    "call 127.0.0.1:1 echo --send=absent, absent",
    "call 127.0.0.1:1 echo --tls-ca=pom.xml, cannot set up TLS",
    "listen 127.0.0.1:0 --tls-cert=pom.xml, go together",
    "listen 0.0.0.0:0, TENSOR_RELAY_SECRET"
  })
  void badInputIsOneLine(String line, String cause) throws Exception {
    try (Cli command = new Cli((Object[]) line.split(" ", -1))) {
      command.assertFails(2, cause);
      assertThat(command.err()).hasLineCount(1);
    }
  }

  @Test
  void namesThatRepeatInRepliesAreNumbered() {
    Path out = folder.resolve("out");
    try (ReplyFile file = new ReplyFile(out, null)) {
      Stream.of("x", "x.1", "x", "", "__metadata__")
          .forEach(name -> file.add(Message.of(name, Tensor.of(new int[] {1}))));
      file.commit();
    }
    try (SafetensorsReader reader = SafetensorsReader.open(out)) {
      assertThat(reader.manifest().tensors())
          .extracting(TensorSpec::name)
          .containsExactly("x", "x.1", "x.2", "tensor", "__metadata__.1");
    }
  }

  @Test
  void aTensorThatTravelsInPiecesComesBackWholeOrNotAtAll() throws IOException {
    Path model = Models.write(folder.resolve("model"), Models.awkward());
    Path out = folder.resolve("out");
    try (ModelRequests sent = new ModelRequests(model, Message.of("large", 1), Piece.MAX_BYTES);
        ReplyFile whole = new ReplyFile(out, sent);
        ReplyFile gappy = new ReplyFile(out, sent)) {
      List<Message> requests = sent.messages(Tensor::zeros).collectList().block();
      requests.forEach(whole::add);
      whole.commit();

      assertThat(requests).hasSize(Models.awkward().tensors().size() + 2);
      assertThat(Files.mismatch(model, out)).isEqualTo(-1);
      assertThatThrownBy(
              () -> {
                requests.stream()
                    .filter(request -> request.tensors().getFirst().byteSize() != 2)
                    .forEach(gappy::add);
                gappy.commit();
              })
          .hasMessageContaining("have not come back");
    }
  }

  @Test
  @Tag("slow")
  @Timeout(200)
  void aGigabyteTakesUnderHalfOfThatASide() throws Exception {
    Path model = Models.write(folder.resolve("model"), Models.of(64, 16 << 20));
    Path out = folder.resolve("out");
    try (Listener server =
            Listener.of(Listener.Language.JAVA.listen("127.0.0.1:0", "--device=cpu"));
        Cli call =
            new Cli(
                "call", server.address(), "echo", "--send", model, "--out", out, "--device=cpu")) {
      var calling = call.peakResidentBytes();
      var serving = server.cli().peakResidentBytes();
      call.assertSucceeds();
      server.terminate();

      assertThat(calling.get()).isBetween(32L << 20, 512L << 20);
      assertThat(serving.get()).isBetween(32L << 20, 512L << 20);
    }
    assertThat(Files.mismatch(model, out)).isEqualTo(-1);
  }
}
