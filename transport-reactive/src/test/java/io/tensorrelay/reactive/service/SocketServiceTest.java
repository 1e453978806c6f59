package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;
import static io.tensorrelay.reactive.service.Statuses.assertFails;
import static io.tensorrelay.reactive.service.Statuses.count;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;
import reactor.netty.resources.LoopResources;
import reactor.test.StepVerifier;

/// Services over real sockets and shared memory.
class SocketServiceTest {
  private final Loopback all = new Loopback();

  @TempDir Path folder;

  @AfterEach
  void nothingLeaks() {
    all.close();
  }

  private static Message random(int bytes) {
    return Message.of("x", Tensor.of(Numbered.bytes(bytes, bytes)))
        .with("y", Tensor.of(new long[] {bytes}));
  }

  private static void assertEchoes(TensorClient client, String route, int bytes) {
    Message reply = client.route(route).call(random(bytes)).block();
    assertThat(Arrays.equals(reply.bytes("x"), Numbered.bytes(bytes, bytes))).isTrue();
    assertThat(reply.tensor("y").toLongArray()).containsExactly(bytes);
  }

  @ParameterizedTest
  @ValueSource(strings = {"auto", "shm", "tcp"})
  void tensorsOfAnySizeGoThereAndBack(String transport) {
    TensorClient client =
        all.build(Loopback.client(all.start(Loopback.server())).transport(transport));

    for (int bytes : new int[] {0, 1, 32 << 10, (32 << 10) + 1, 20 << 20}) {
      assertEchoes(client, "echo", bytes);
      assertEchoes(client, "leased", bytes);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"auto", "tcp", ModelGpu.MAPPED, ModelGpu.PAIRED})
  void theScopedFormKeepsTensorsOnTheGpuAndThePlainOneBringsThemToTheHost(String transport) {
    ModelGpu gpu = new ModelGpu(() -> true);
    TensorClient client =
        all.build(
            Loopback.client(all.start(Loopback.server().backend(gpu)))
                .backend(gpu)
                .transport(transport));
    byte[] bytes = Numbered.bytes(1, 5 << 20);

    try (Message request =
        Message.of("x", client.copyOf(DType.UINT8, Shape.of(bytes.length), bytes))
            .with("long", "a".repeat(100_000))) {
      Tensor kept =
          client
              .route("leased")
              .using(request, reply -> Mono.just(reply.tensor("x").retain()))
              .blockLast();
      try (kept) {
        assertThat(kept.device()).isEqualTo(gpu.device());
        assertThat(Arrays.equals(kept.toByteArray(), bytes)).isTrue();
      }
      Message plain = client.route("leased").call(request).block();
      assertThat(plain.tensor("x").device()).isEqualTo(Device.cpu());
      assertThat(Arrays.equals(plain.bytes("x"), bytes)).isTrue();
    }
    assertThat(gpu.violations()).isEmpty();
  }

  @Test
  void aGpuThatIsFullForAMomentCostsOnlyTheCallThatNeededIt() {
    ModelGpu gpu = new ModelGpu(() -> true);
    TensorClient client =
        all.build(Loopback.client(all.start(Loopback.server().backend(gpu))).backend(gpu));
    Sinks.One<Message> later = Sinks.one();
    CompletableFuture<Message> bystander = client.route("echo").call(later.asMono()).toFuture();
    client.health().block();
    try (Message wrapped =
        Message.of("x", client.wrap(gpu.allocate(64), DType.UINT8, Shape.of(64), () -> {}))) {
      gpu.limitTo(0);
      assertFails(
          client.route("echo").call(wrapped), Status.RESOURCE_EXHAUSTED, "no memory for staging");

      gpu.limitTo(Long.MAX_VALUE);
      assertThat(client.route("echo").call(wrapped).block().bytes("x")).hasSize(64);
    }
    later.tryEmitValue(EMPTY);
    assertThat(bystander.join()).isNotNull();
  }

  @Test
  void aCancelWhileTheClientStartsIsReportedOnce() {
    TensorClient client = all.build(Loopback.client(all.start(Loopback.server())));
    List<Status> ends = new CopyOnWriteArrayList<>();

    client
        .route("echo")
        .onEnd(result -> ends.add(result.status()))
        .call(Flux.never())
        .subscribe()
        .dispose();
    client.health().block();

    assertThat(ends).containsExactly(Status.CANCELLED);
  }

  @Test
  void noFileOfSharedMemoryHoldsTheBytesOfTwoClients() throws IOException {
    Path files = Files.createDirectory(folder.resolve("shm"));
    TensorServer server = all.start(Loopback.server().sharedMemoryDirectory(files));
    List<String> marks = List.of("first-client", "other-client");
    for (String mark : marks) {
      TensorClient client =
          all.build(Loopback.client(server).sharedMemoryDirectory(files).transport("shm"));
      // Of two sizes, so that memory which both used would still show the first.
      Message request =
          Message.of()
              .with(
                  "x", mark.repeat(mark.equals(marks.getFirst()) ? 10_000 : 8000).getBytes(UTF_8));
      Flux.just("echo", "leased").concatMap(route -> client.route(route).call(request)).blockLast();
    }

    assertThat(
            filesIn(files).stream()
                .map(SocketServiceTest::read)
                .map(text -> marks.stream().filter(text::contains).count()))
        .contains(1L)
        .doesNotContain(2L);
  }

  @Test
  void aLinkGivesUpAllItsSharedMemoryWhenItIsIdleAndStillWorks() throws IOException {
    Path files = Files.createDirectory(folder.resolve("shm"));
    TensorClient client =
        all.build(
            Loopback.client(all.start(Loopback.server().sharedMemoryDirectory(files)))
                .sharedMemoryDirectory(files)
                .transport("shm"));
    assertThat(client.health().block()).allMatch(Health::isReady);
    assertThat(sizeOf(files)).isZero();

    Flux.just("echo", "leased").doOnNext(route -> assertEchoes(client, route, 100_000)).blockLast();
    assertThat(sizeOf(files)).isPositive();

    Pair.await(() -> sizeOf(files) == 0, () -> filesIn(files));
    assertEchoes(client, "echo", 100_000);
  }

  @Test
  void withoutRoomInSharedMemoryTheSocketCarriesTheBytes() throws Exception {
    assumeTrue(
        new ProcessBuilder("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder.toString())
                .start()
                .waitFor()
            == 0,
        "it may not mount");
    try (Loopback small = new Loopback()) {
      TensorClient client =
          small.build(
              Loopback.client(small.start(Loopback.server().sharedMemoryDirectory(folder)))
                  .sharedMemoryDirectory(folder)
                  .transport("shm"));

      assertEchoes(client, "echo", 9 << 20);
      assertEchoes(client, "leased", 9 << 20);
    } finally {
      new ProcessBuilder("umount", "-l", folder.toString()).start().waitFor();
    }
  }

  @Test
  void sidesWithSeparateSharedMemoryFindThatOut() throws IOException {
    TensorServer server = all.start(Loopback.server());
    ClientBuilder apart =
        Loopback.client(server)
            .sharedMemoryDirectory(Files.createDirectory(folder.resolve("apart")));

    assertEchoes(all.build(apart), "echo", 100_000);
    assertFails(
        all.build(apart.transport("shm")).route("echo").call(EMPTY),
        Status.UNAVAILABLE,
        "the peer's shared memory is not on this host");
  }

  @Test
  void aBoundServerTakesCallsOnlyOnceItIsReady() {
    TensorServer server = all.keep(Loopback.server().bind().block());
    TensorClient client = all.build(Loopback.client(server));

    assertFails(
        client.route("echo").call(EMPTY),
        Status.UNAVAILABLE,
        Loopback.addressOf(server) + ": it is not ready");
    server.setReady(true);

    assertThat(client.route("echo").waitForReady().call(EMPTY).block()).isNotNull();
    assertThat(client.health().block())
        .containsExactly(new Health(Loopback.addressOf(server), "s", ""));
  }

  @Test
  void aReplacementTakesThePortOfAServerThatStillDrains() {
    TensorServer old = all.start(Loopback.server());
    TensorClient client = all.build(Loopback.client(old));
    Sinks.Many<Message> requests = Sinks.many().unicast().onBackpressureBuffer();
    requests.tryEmitNext(EMPTY);
    StepVerifier running =
        StepVerifier.create(client.route("echo").stream(requests.asFlux()))
            .expectNextCount(2)
            .expectComplete()
            .verifyLater();
    Pair.await(() -> old.stats().block().streams() == 1, () -> "no call");
    StepVerifier.create(Loopback.server().listenOn(Loopback.addressOf(old)).start())
        .verifyErrorMatches(
            e -> e.getMessage().startsWith("cannot listen on " + Loopback.addressOf(old)));

    CompletableFuture<Void> drained = old.drain(Duration.ofSeconds(30)).toFuture();
    Pair.await(
        () -> client.health().block().getFirst().problem().equals("nothing listens there"),
        () -> client.health().block());
    all.start(Loopback.server().id("new").listenOn(Loopback.addressOf(old)));

    List<String> by = new ArrayList<>();
    client.route("echo").onEnd(result -> by.add(result.server())).call(EMPTY).block();
    assertThat(by).containsExactly("new");
    requests.tryEmitNext(EMPTY);
    requests.tryEmitComplete();
    running.verify();
    drained.join();
  }

  @Test
  void aServerThatLeavesThePublishedPoolKeepsItsCallsAndGetsNoMore() {
    TensorServer first = all.start(Loopback.server().id("first"));
    TensorServer second = all.start(Loopback.server().id("second"));
    Sinks.Many<List<String>> pools =
        Sinks.many().replay().latestOrDefault(List.of(Loopback.addressOf(first)));
    TensorClient client =
        all.build(TensorClient.builder().environment(Map.of()).addresses(pools.asFlux()));
    Sinks.One<Message> request = Sinks.one();
    CompletableFuture<Message> running = client.route("echo").call(request.asMono()).toFuture();
    Pair.await(() -> first.stats().block().streams() == 1, () -> "no call");

    pools.tryEmitNext(List.of(Loopback.addressOf(second)));
    pools.tryEmitNext(List.of("no port"));

    Pair.await(
        () ->
            client.health().block().stream().map(Health::server).toList().equals(List.of("second")),
        () -> client.health().block());
    request.tryEmitValue(Message.of("n", 1));
    assertThat(running.join().intValue("n")).isOne();
  }

  @Test
  void aListenerThatNeverAnswersHoldsUpNeitherOtherServersNorTheDeadline() throws IOException {
    try (ServerSocket mute = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      String address = "127.0.0.1:" + mute.getLocalPort();
      ClientBuilder patient =
          TensorClient.builder().environment(Map.of()).connectTimeout(Duration.ofHours(1));

      assertEchoes(
          all.build(
              patient.addresses(address + ", " + Loopback.addressOf(all.start(Loopback.server())))),
          "echo",
          1);
      assertFails(
          all.build(patient.addresses(address))
              .route("echo")
              .deadline(Duration.ofMillis(200))
              .call(EMPTY),
          Status.DEADLINE_EXCEEDED,
          "deadline");
      assertFails(
          all.build(patient.connectTimeout(Duration.ofMillis(200))).route("echo").call(EMPTY),
          Status.UNAVAILABLE,
          "it has not answered within 200 ms");
    }
  }

  @Test
  void aSubscriberOnAnEventLoopOfReactorNettysIsSignalledThere() {
    TensorClient client = all.build(Loopback.client(all.start(Loopback.server())));
    LoopResources loops = LoopResources.create("http", 1, true);
    try {
      Flux<String> threads =
          client.route("echo").stream(count(100))
              .materialize()
              .map(_ -> Thread.currentThread().getName());

      assertThat(
              threads
                  .subscribeOn(Schedulers.fromExecutor(loops.onServer(true).next()))
                  .collectList()
                  .block())
          .hasSize(101)
          .allMatch(name -> name.startsWith("http"));
    } finally {
      loops.disposeLater(Duration.ZERO, Duration.ofSeconds(10)).block();
    }
  }

  private static List<Path> filesIn(Path root) {
    return Stream.of(root.toFile().listFiles())
        .flatMap(inner -> Stream.of(inner.listFiles()))
        .map(File::toPath)
        .toList();
  }

  private static long sizeOf(Path root) {
    return filesIn(root).stream().mapToLong(file -> file.toFile().length()).sum();
  }

  private static String read(Path file) {
    try {
      // Closing the lock's file would give up this process's lock.
      return file.endsWith("lock") ? "" : Files.readString(file, StandardCharsets.ISO_8859_1);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
