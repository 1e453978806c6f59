package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.cli.Listener.Language;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.Device;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// The contract of `listen`, in either language.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class ListenSuite {
  private final Language language;
  private Listener server;
  private TensorClient client;

  @TempDir Path folder;

  ListenSuite(Language language) {
    this.language = language;
  }

  @BeforeAll
  void listen() throws Exception {
    server = Listener.of(language.listen("127.0.0.1:0", "--id", "one"));
    client = TensorClient.builder().addresses(server.address()).device(Device.cpu()).build();
  }

  @AfterAll
  void stop() {
    client.close();
    server.close();
  }

  private Flux<Long> ticks(String values) {
    return client.route("ticks").stream(
            RequestValues.of(values.isEmpty() ? List.of() : List.of(values.split(" ", -1))))
        .map(reply -> reply.longValue("tick"));
  }

  @ParameterizedTest
  @CsvSource({
    "'', 1",
    "count=0, 0",
    "count=3.0, 3",
    "count=\"4\" every_ms=\"0.5\", 4",
    "every_ms=86400000, 1"
  })
  void ticksCountFromZero(String values, int count) {
    assertThat(ticks(values).collectList().block())
        .isEqualTo(LongStream.range(0, count).boxed().toList());
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "count=-1",
        "count=1.5",
        "count=many",
        "count=true",
        "count=NaN",
        "count=1000000001",
        "every_ms=-0.5",
        "every_ms=NaN",
        "every_ms=1e999",
        "every_ms=false",
        "every_ms=86400001",
        "every_ms="
      })
  void aBadValueIsNamed(String value) {
    assertThatThrownBy(() -> ticks(value).blockLast())
        .isInstanceOfSatisfying(
            StatusException.class,
            error -> {
              assertThat(error.status()).isEqualTo(Status.INVALID_ARGUMENT);
              assertThat(error.description()).contains(value.substring(0, value.indexOf('=')));
            });
  }

  @Test
  void ticksKeepTheirDistanceAndWaitForASlowClient() {
    long startNs = System.nanoTime();
    ticks("count=5 every_ms=50").blockLast();
    assertThat(Duration.ofNanos(System.nanoTime() - startNs)).isGreaterThan(Duration.ofMillis(195));

    assertThat(
            ticks("count=1e9 every_ms=0.001")
                .limitRate(1)
                .delayElements(Duration.ofMillis(1))
                .take(200)
                .blockLast())
        .isEqualTo(199);
  }

  @Test
  void anAwkwardModelComesBackEqual() throws Exception {
    assertEchoed(Models.awkward(), "auto");
  }

  @Test
  @Tag("slow")
  void soDoesOneOverTcpAndAnEmptyOne() throws Exception {
    assertEchoed(Models.awkward(), "tcp");
    assertEchoed(new Manifest(List.of(), Map.of("format", "pt")), "auto");
  }

  private void assertEchoed(Manifest manifest, String transport) throws Exception {
    Path model = Models.write(folder.resolve("model"), manifest);
    Path out = Files.writeString(folder.resolve("out"), "old");

    assertThat(
            CallLine.of(
                server.address(),
                "echo",
                "--send",
                model,
                "--out",
                out,
                "--transport",
                transport,
                "--device=cpu"))
        .containsExactly(CallLine.ok(manifest.tensors().size(), "one"));
    assertThat(Files.mismatch(model, out)).isEqualTo(-1);
    assertThat(folder.toFile().list()).containsOnly("model", "out");
  }

  @Test
  void everyCallOfAnUnknownRouteIsReported() throws Exception {
    assertThat(CallLine.of(server.address(), "absent", "--times=5", "--concurrency=2"))
        .hasSize(5)
        .allMatch(line -> line.status().equals("UNIMPLEMENTED") && line.server().equals("one"));
  }

  @Test
  @Tag("slow")
  void aDeadlineEndsACallAndLeavesTheOldFile() throws Exception {
    Path out = Files.writeString(folder.resolve("out"), "old");

    assertThat(
            CallLine.of(
                server.address(),
                "ticks",
                "--with=count=9",
                "--with=every_ms=60000",
                "--deadline=2s",
                "--out",
                out))
        .singleElement()
        .returns("DEADLINE_EXCEEDED", CallLine::status)
        .returns(1L, CallLine::messages);
    assertThat(out).hasContent("old");
    assertThat(folder.toFile().list()).containsOnly("out");
  }

  @Test
  void aPortInUseIsBadInput() throws Exception {
    try (Cli second = language.listen(server.address())) {
      assertThat(second.process().waitFor()).isEqualTo(2);
      assertThat(second.err()).hasLineCount(1).containsIgnoringCase("in use");
      assertThat(second.out()).isEmpty();
    }
  }

  @Test
  @Tag("slow")
  void sigtermLetsCallsFinishUntilTheDrainTimeout() throws Exception {
    try (Listener draining = Listener.of(language.listen("127.0.0.1:0", "--drain-timeout=3s"));
        TensorClient caller =
            TensorClient.builder().addresses(draining.address()).device(Device.cpu()).build()) {
      CountDownLatch running = new CountDownLatch(2);
      Function<Integer, CompletableFuture<Long>> call =
          count ->
              caller.route("ticks").stream(Message.of("count", count).with("every_ms", 100))
                  .doOnNext(reply -> {
                    if (reply.longValue("tick") == 0) {
                      running.countDown();
                    }
                  })
                  .count()
                  .toFuture();
      CompletableFuture<Long> brief = call.apply(10);
      CompletableFuture<Long> endless = call.apply(1_000_000);
      running.await();
      draining.terminate();

      assertThat(brief.get()).isEqualTo(10);
      assertThatThrownBy(endless::get).hasMessageContaining("UNAVAILABLE");
      assertThat(draining.cli().process().waitFor()).isZero();
    }
  }

  @Test
  @Tag("slow")
  void tlsChecksBothSides() throws Exception {
    Path certificate = folder.resolve("certificate.pem");
    Path key = folder.resolve("key.pem");
    Pems.write(certificate, key, "localhost");

    try (Listener guarded =
        Listener.of(
            language.listen(
                "127.0.0.1:0",
                "--id=tls",
                "--tls-cert",
                certificate,
                "--tls-key",
                key,
                "--tls-client-ca",
                certificate))) {
      String named = guarded.address().replace("127.0.0.1", "localhost");
      List<String> own = List.of("--tls-cert=" + certificate, "--tls-key=" + key);
      assertThat(CallLine.of(named, "ticks", "--tls-ca", certificate, own.get(0), own.get(1)))
          .containsExactly(CallLine.ok(1, "tls"));
      assertThat(CallLine.of(named, "ticks", "--tls-ca", certificate))
          .singleElement()
          .returns("UNAVAILABLE", CallLine::status);
      assertThat(
              CallLine.of(
                  guarded.address(), "ticks", "--tls-ca", certificate, own.get(0), own.get(1)))
          .singleElement()
          .returns("UNAVAILABLE", CallLine::status);
    }
  }
}
