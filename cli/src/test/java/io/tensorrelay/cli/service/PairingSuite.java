package io.tensorrelay.cli.service;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.python.Scripts;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Spawned;
import java.io.File;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// What a client and a server do together, in processes of their own and in either language.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
@Timeout(120)
abstract class PairingSuite {
  enum Language {
    JAVA,
    PYTHON
  }

  private static final Duration LIMIT = Duration.ofSeconds(40);

  private final Language clientLanguage;
  private final Language serverLanguage;
  private final String transport;
  private final String device;
  private Path folder;
  private Spawned server;
  private Spawned client;
  private int calls;

  PairingSuite(Language client, Language server, String transport, String device) {
    this.clientLanguage = client;
    this.serverLanguage = server;
    this.transport = transport;
    this.device = device;
  }

  @BeforeAll
  @Timeout(120)
  void start(@TempDir Path temporary) {
    folder = temporary;
    int port = Ports.free();
    client =
        spawn(clientLanguage, PairingClient.class, "pairing_client.py", port, transport, device);
    // A client can choose any other transport for it.
    String servers = transport.equals("ucx") ? transport : "auto";
    server = spawn(serverLanguage, PairingServer.class, "pairing_server.py", port, device, servers);
    await(() -> !server.lines("ready").isEmpty());
  }

  @AfterAll
  void stop() {
    client.close();
    server.close();
  }

  @AfterEach
  void nothingIsLeft() {
    await(() -> !server.isAlive() || call("route=state").get("text").endsWith("calls=0 held=0"));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 32 << 10, (32 << 10) + 1, 6 << 20})
  void tensorsGoThereAndBack(int bytes) {
    assertThat(call("route=echo&bytes=" + bytes))
        .containsAllEntriesOf(
            Map.of(
                "status",
                "OK",
                "same",
                "1",
                "server",
                "worker",
                "trailer.landed",
                device,
                "device",
                device));
    assertThat(call("route=echo&requests=4&bytes=" + bytes))
        .containsAllEntriesOf(Map.of("status", "OK", "replies", "4", "same", "4"));
    assertThat(call("route=echo&plain&bytes=" + bytes)).containsEntry("same", "1");
  }

  @Test
  void valuesKeepTheirTypes() {
    assertThat(call("route=read&values"))
        .containsEntry("text", "[é😀, 1152921504606846977, 0.5, yes, 00ff, 100000, 6]");
    assertThat(call("route=echo&values&bytes=8")).containsEntry("same", "1");
    assertStatus(call("route=read"), "INVALID_ARGUMENT", "'name'");
  }

  @Test
  void eitherSideStreams() {
    assertThat(call("route=count&count=500"))
        .containsAllEntriesOf(Map.of("status", "OK", "replies", "500", "text", "499"));
    assertThat(call("route=count&count=0"))
        .containsAllEntriesOf(Map.of("status", "OK", "replies", "0"));
    assertThat(call("route=total&requests=200&bytes=50000")).containsEntry("text", "10000000");
    assertThat(call("route=total&requests=0")).containsEntry("text", "0");
    assertThat(call("route=first&requests=100000000&bytes=8"))
        .containsAllEntriesOf(Map.of("status", "OK", "same", "1"));
  }

  @Test
  void aHandlerMakesLittleMoreThanItsClientTakes() {
    long before = state("made");

    assertThat(call("route=count&count=1000000&take=5")).containsEntry("replies", "5");
    nothingIsLeft();

    assertThat(state("made") - before).isBetween(5L, 40L);
  }

  @ParameterizedTest
  @CsvSource({
    "status, NOT_FOUND, no such café",
    "bug, UNKNOWN, the handler failed with",
    "memory, RESOURCE_EXHAUSTED, memory"
  })
  void aFailureFollowsItsRepliesWithAStatusAndTrailers(String how, String status, String words) {
    Map<String, String> result = call("route=fail&user=ann&text=" + how);

    assertStatus(result, status, words);
    assertThat(result).containsAllEntriesOf(Map.of("replies", "2", "trailer.user", "ann"));
    assertThat(result.get("description")).doesNotContain("private");
    assertThat(how.equals("status") || server.output().contains("private")).isTrue();
  }

  @Test
  void whatCannotBeServedIsRefused() {
    assertStatus(call("route=nowhere&bytes=100000"), "UNIMPLEMENTED", "'nowhere'");
    long totals = state("made");
    assertStatus(call("route=total&bytes=" + (33 << 20)), "RESOURCE_EXHAUSTED", "33554432");
    assertThat(state("made"))
        .as("a stream that lost its request has no normal end")
        .isEqualTo(totals);
    assertStatus(call("route=read&values&requests=2"), "INVALID_ARGUMENT", "one request");
  }

  @Test
  void aDeadlineCancelsABlockedHandlerWhoseFullRouteRefusesOthersMeanwhile() {
    long before = state("cancelled");
    int first = begin("route=wait&deadline=3000");
    await(() -> state("waiting") == 1);

    assertStatus(call("route=wait"), "RESOURCE_EXHAUSTED", "");

    assertStatus(resultOf(first), "DEADLINE_EXCEEDED", "deadline");
    await(() -> state("cancelled") == before + 1);
  }

  @Test
  void aHandlersCallInheritsItsDeadlineAndTrace() {
    assertThat(call("route=forward&deadline=3590000&traceparent=00-ab-cd-01"))
        .containsEntry("text", "59 00-ab-cd-01");
  }

  @Test
  void callsAreBatchedAndABadOneFailsAlone() {
    assertThat(Stream.of("a", "b", "c").map(text -> begin("route=batch&text=" + text)).toList())
        .map(id -> resultOf(id).get("text"))
        .containsExactly("a of 3", "b of 3", "c of 3");
    assertThat(
            Stream.of("&text=a", "", "&text=c").map(text -> begin("route=batch" + text)).toList())
        .map(id -> resultOf(id).get("status"))
        .containsExactly("OK", "INVALID_ARGUMENT", "OK");
  }

  @Test
  @Order(Integer.MAX_VALUE)
  void sigtermLetsARunningCallFinish() throws Exception {
    long before = state("made");
    int running = begin("route=count&count=40&pause=50");
    await(() -> state("made") > before);

    server.signal("TERM");

    assertThat(resultOf(running)).containsAllEntriesOf(Map.of("status", "OK", "replies", "40"));
    assertThat(server.exitCode(LIMIT)).isIn(0, 128 + 15);
    assertStatus(call("route=state"), "UNAVAILABLE", "");
  }

  private Spawned spawn(Language language, Class<?> main, String script, Object... arguments) {
    if (language == Language.JAVA) {
      return new Spawned(folder, Map.of(), Spawned.java(main, arguments));
    }
    ProcessBuilder python = Scripts.python();
    Stream<Object> command =
        Stream.concat(
            Stream.of(python.command().getFirst(), new File(python.directory(), "tests/" + script)),
            Stream.of(arguments));
    return new Spawned(folder, python.environment(), command.map(String::valueOf).toList());
  }

  private int begin(String order) {
    client.writeLine("id=" + ++calls + "&" + order);
    return calls;
  }

  private Map<String, String> resultOf(int id) {
    Supplier<Optional<Map<String, String>>> found =
        () ->
            client.lines("result ").reversed().stream()
                .map(Queries::read)
                .filter(result -> result.get("id").equals("" + id))
                .findFirst();
    await(() -> found.get().isPresent());
    return found.get().orElseThrow();
  }

  private Map<String, String> call(String order) {
    return resultOf(begin(order));
  }

  private long state(String name) {
    return Long.parseLong(
        Queries.read(call("route=state").get("text").replace(' ', '&')).get(name));
  }

  private static void assertStatus(Map<String, String> result, String status, String words) {
    assertThat(result).containsEntry("status", status);
    assertThat(result.get("description")).contains(words);
  }

  private void await(BooleanSupplier condition) {
    for (long startNs = System.nanoTime();
        !condition.getAsBoolean();
        LockSupport.parkNanos(2_000_000)) {
      if (System.nanoTime() - startNs > LIMIT.toNanos() || !client.isAlive()) {
        throw new AssertionError(
            "the client printed:\n" + tail(client) + "\nthe server printed:\n" + tail(server));
      }
    }
  }

  private static String tail(Spawned process) {
    String output = process.output();
    return output.substring(Math.max(0, output.length() - 2000));
  }
}
