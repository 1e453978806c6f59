package io.tensorrelay.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.cli.python.Scripts;
import io.tensorrelay.kit.python.NeedsTorch;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.Device;
import java.net.URI;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The streaming server in front of `worker.py`, which runs a `transformers` model.
@NeedsTorch
@Timeout(240)
abstract class WorkerSuite {
  private static final List<String> PROMPTS = List.of("Hello", "The quick brown fox", "a");
  private static final int TOKENS = 40;

  private final String device;

  @TempDir Path model;

  WorkerSuite(String device) {
    this.device = device;
  }

  @Test
  void itStreamsTheTokensOfGenerateAndItsDeathIsAnError() throws Exception {
    Stream<String> line =
        Stream.concat(
            Stream.of("tests/small_model.py", model.toString(), device, "" + TOKENS),
            PROMPTS.stream());
    List<String> expected =
        Scripts.run(line.toArray(String[]::new))
            .lines()
            .filter(text -> text.startsWith("generated "))
            .toList();
    Process worker =
        Scripts.python(
                Scripts.example("worker.py"),
                model.toString(),
                "--listen=127.0.0.1:0",
                "--device=" + device)
            .redirectErrorStream(false)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    try {
      String address = worker.inputReader().readLine().replace("listening on ", "");
      try (TensorClient client =
              TensorClient.builder().device(Device.cpu()).addresses(address).build();
          Cli server = new Cli("serve", "--listen=127.0.0.1:0", "--workers=" + address)) {
        assertThat(
                Flux.fromIterable(PROMPTS)
                    .flatMapSequential(prompt -> generate(client, prompt))
                    .collectList()
                    .block())
            .hasSameSizeAs(PROMPTS)
            .isEqualTo(expected);

        int port = URI.create(server.firstLine().replace("Listening on ", "")).getPort();
        try (EventClient whole = new EventClient(port, "Hello", 3)) {
          assertThat(List.of(whole.next(), whole.next(), whole.next(), whole.next()))
              .map(EventClient.Event::name)
              .containsExactly("token", "token", "token", "done");
        }
        worker.destroyForcibly().waitFor();
        try (EventClient late = new EventClient(port, "Hello", 3)) {
          assertThat(late.next().data()).contains("UNAVAILABLE");
        }
      }
    } finally {
      worker.destroyForcibly();
    }
  }

  private static Mono<String> generate(TensorClient client, String prompt) {
    return client.route("generate").stream(Message.of("prompt", prompt).with("tokens", TOKENS))
        .collectList()
        .map(replies -> {
          String text =
              replies.stream().map(reply -> reply.string("text")).collect(Collectors.joining());
          return "generated "
              + replies.stream().map(reply -> reply.intValue("token")).toList()
              + " "
              + HexFormat.of().formatHex(text.getBytes(UTF_8));
        });
  }
}
