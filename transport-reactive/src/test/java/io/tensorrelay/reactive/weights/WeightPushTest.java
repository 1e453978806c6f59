package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static io.tensorrelay.reactive.weights.InferenceEngine.VLLM;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.weights.PushProgress.Stage;
import io.tensorrelay.reactive.weights.ServerReport.State;
import io.tensorrelay.reactive.weights.StandIn.Answer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.lang.foreign.MemorySegment;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// Whole pushes, on the model of a GPU. Only the runs beside Python show that NCCL agrees.
class WeightPushTest {
  private static final int BUCKET = 4096;
  private static final String SGLANG_UPDATE = "/update_weights_from_distributed";

  @TempDir Path folder;

  private final AtomicInteger copies = new AtomicInteger();
  private volatile BooleanSupplier copying = () -> copies.incrementAndGet() > 0;
  private final ModelGpu gpu = new ModelGpu(() -> copying.getAsBoolean());
  private final List<StandIn> servers = new ArrayList<>();
  private List<TensorSpec> specs = mixed();

  private static List<TensorSpec> mixed() {
    List<DType> types = List.of(DType.UINT8, DType.BFLOAT16, DType.INT64, DType.FLOAT8_E4M3);
    List<TensorSpec> specs = new ArrayList<>();
    for (int i = 0; i < 40; i++) {
      specs.add(new TensorSpec("layer.\"é\"." + i, types.get(i % 4), Shape.of(3, 2 * i + 1)));
    }
    specs.add(new TensorSpec("scalar", DType.FLOAT32, Shape.scalar()));
    specs.add(new TensorSpec("empty", DType.FLOAT32, Shape.of(0, 3)));
    return specs;
  }

  private static byte[] contents(TensorSpec spec) {
    byte[] bytes = new byte[(int) spec.byteSize()];
    new SplittableRandom(spec.name().hashCode()).nextBytes(bytes);
    return bytes;
  }

  private Path file() {
    return folder.resolve("model.safetensors");
  }

  private WeightPush push(InferenceEngine engine, int... gpus) {
    try (SafetensorsWriter writer = SafetensorsWriter.create(file(), new Manifest(specs, null))) {
      specs.forEach(spec -> writer.write(spec.name(), MemorySegment.ofArray(contents(spec))));
      writer.commit();
    }
    WeightPush push =
        WeightPush.of(folder, engine)
            .bucketBytes(BUCKET)
            .group(group -> group.backend(gpu).backend("model"));
    IntStream.of(gpus).mapToObj(StandIn::new).forEach(servers::add);
    servers.forEach(server -> push.server(server.url()));
    return push;
  }

  private void assertUpdated() {
    for (StandIn server : servers) {
      assertThat(server.paused || server.updating).isFalse();
      for (Map<TensorSpec, byte[]> worker : server.weights) {
        assertThat(worker).hasSameSizeAs(specs);
        assertThat(specs).allMatch(spec -> Arrays.equals(worker.get(spec), contents(spec)));
      }
    }
  }

  private static PushFailedException failure(WeightPush push) {
    return catchThrowableOfType(PushFailedException.class, () -> push.push().blockLast());
  }

  /// Acts on the `n`th request alone.
  private static Supplier<Answer> onRequest(int n, Supplier<Answer> action) {
    AtomicInteger count = new AtomicInteger();
    return () -> count.incrementAndGet() == n ? action.get() : null;
  }

  private static String updatePath(InferenceEngine engine) {
    return engine == SGLANG ? SGLANG_UPDATE : "/update_weights";
  }

  @AfterEach
  void nothingIsLeft() {
    servers.forEach(StandIn::close);
    Wait.until("the GPU's memory is free", () -> gpu.allocatedBytes() == 0);
    assertThat(gpu.violations()).isEmpty();
  }

  @ParameterizedTest
  @CsvSource({"SGLANG, false", "SGLANG, true", "VLLM, false"})
  void everyWorkerOfEveryServerGetsEveryByte(InferenceEngine engine, boolean flatten) {
    // Several chunks of staging, and far more than a bucket.
    specs.add(7, new TensorSpec("large", DType.UINT8, Shape.of((21 << 20) + 3)));
    WeightPush push = push(engine, 2, 1).flatten(flatten).version("v7").apiKey("key");
    int buckets = push.plan().buckets().size();
    List<PushProgress> steps = push.push().collectList().block();

    assertUpdated();
    assertThat(servers)
        .allMatch(s -> "v7".equals(s.version) && "Bearer key".equals(s.authorization));
    assertThat(steps.stream().map(PushProgress::stage).distinct()).containsExactly(Stage.values());
    assertThat(steps).hasSize(4 + buckets);
    long bytes = new Manifest(specs, null).byteSize();
    assertThat(steps.getLast())
        .isEqualTo(new PushProgress(Stage.RESUMED, buckets, buckets, bytes, bytes));
  }

  @ParameterizedTest
  @EnumSource
  void thePlanListsTheRequestsThatAreMade(InferenceEngine engine) {
    WeightPush push =
        push(engine, 1, 1)
            .rendezvous(new InetSocketAddress(InetAddress.getLoopbackAddress(), Ports.free()));
    PushPlan plan = push.plan();
    assertThat(servers).allMatch(server -> server.requests.isEmpty());
    assertThat(plan.buckets()).hasSizeGreaterThan(3).allMatch(bucket -> bucket.bytes() <= BUCKET);
    push.push().blockLast();
    for (StandIn server : servers) {
      assertThat(anonymous(server.requests, server)).isEqualTo(anonymous(plan.requests(), server));
    }
  }

  private static List<String> anonymous(List<PushPlan.Request> requests, StandIn server) {
    return requests.stream()
        .filter(request -> request.uri().getPort() == server.url().getPort())
        .map(request -> request.toString().replaceAll("tensor_relay_\\w+", "G"))
        .toList();
  }

  @Test
  void theNextBucketIsStagedMeanwhileAndTwoAreAllTheMemory() {
    long bucket = 4 << 20;
    long groupsOwn = 2 << 20;
    specs =
        IntStream.range(0, 6)
            .mapToObj(i -> new TensorSpec("t" + i, DType.UINT8, Shape.of(bucket)))
            .toList();
    WeightPush push = push(VLLM, 1).bucketBytes(bucket);
    AtomicLong peak = new AtomicLong();
    AtomicInteger asked = new AtomicInteger();
    servers
        .getFirst()
        .overrides
        .put(
            "/update_weights",
            () -> {
              // This bucket's broadcast cannot end until the next one has been copied.
              int staged = Math.min(specs.size(), asked.incrementAndGet() + 1);
              Wait.until("the next bucket is being copied", () -> copies.get() >= staged);
              peak.accumulateAndGet(gpu.allocatedBytes(), Math::max);
              return null;
            });
    push.push().blockLast();
    assertUpdated();
    assertThat(push.plan().deviceBytes()).isEqualTo(2 * bucket);
    assertThat(peak.get()).isEqualTo(2 * bucket + groupsOwn);
  }

  @Tag("slow")
  @ParameterizedTest
  @CsvSource({"SGLANG, true", "VLLM, false"})
  void nineteenThousandSmallTensors(InferenceEngine engine, boolean flatten) {
    specs =
        IntStream.range(0, 19_000)
            .mapToObj(i -> new TensorSpec("experts." + i, DType.BFLOAT16, Shape.of(i % 97 + 1)))
            .toList();
    push(engine, 1).flatten(flatten).bucketBytes(1 << 20).push().blockLast();
    assertUpdated();
  }

  @Test
  void anOlderSglangThatIsBusyIsUpdated() {
    WeightPush push = push(SGLANG, 1).joinBarrier(true);
    StandIn server = servers.getFirst();
    server.barrierOnJoining = true;
    for (String path : List.of("/server_info", "/begin_weight_update")) {
      server.overrides.put(path, () -> new Answer(404, "Not Found"));
    }
    server.overrides.put("/flush_cache", onRequest(1, () -> new Answer(400, "pending requests")));
    push.push().blockLast();
    assertUpdated();
    assertThat(server.paths())
        .containsSequence("/flush_cache", "/flush_cache")
        .doesNotContain("/end_weight_update");
  }

  @Test
  void aSubscriberThatAsksForNothingKeepsNoServerPaused() {
    StepVerifier.create(push(VLLM, 1).push(), 0)
        .then(() -> Wait.until("resumed", () -> servers.getFirst().paths().contains("/resume")))
        .thenRequest(Long.MAX_VALUE)
        .thenConsumeWhile(_ -> true)
        .verifyComplete();
  }

  @Test
  void whatIsWrongHereIsFoundBeforeAnyRequest() throws IOException {
    WeightPush push = push(SGLANG, 1);
    gpu.limitTo(BUCKET);
    StepVerifier.create(push.push()).verifyError(RejectedException.class);
    gpu.limitTo(Long.MAX_VALUE);
    truncate();
    StepVerifier.create(push.push()).verifyError(SafetensorsException.class);
    for (DType dtype : List.of(DType.COMPLEX64, DType.INT16)) {
      specs = List.of(new TensorSpec("odd", dtype, Shape.of(1)));
      StepVerifier.create(push(SGLANG).push())
          .verifyErrorSatisfies(e -> assertThat(e).hasMessageContaining("cannot receive 'odd'"));
    }
    assertThat(servers.getFirst().requests).isEmpty();
  }

  private void truncate() throws IOException {
    try (RandomAccessFile file = new RandomAccessFile(file().toFile(), "rw")) {
      file.setLength(file.length() - 1);
    }
  }

  @Test
  void badSettingsAreRefused() {
    WeightPush push = push(VLLM);
    assertThatThrownBy(push::plan).hasMessageContaining("at least one server");
    for (String url : List.of("localhost:8000", "ftp://a", "http://a?b", "http://u:p@a")) {
      assertThatThrownBy(() -> push.server(URI.create(url))).hasMessageContaining("URL");
    }
    push.server(URI.create("http://127.0.0.1:1"));
    assertThatThrownBy(() -> push.server(URI.create("http://127.0.0.1:1/")))
        .hasMessageContaining("twice");
    assertThatThrownBy(push.flatten(true)::plan).hasMessageContaining("only for SGLang");
  }

  @Test
  void aServerThatIsAbsentOrUnfitLeavesTheOthersAlone() {
    WeightPush push = push(SGLANG, 1, 1, 1);
    servers.get(1).overrides.put("/server_info", () -> new Answer(200, "{\"pp_size\":2}"));
    servers.get(2).close();
    List<ServerReport> reports = failure(push).servers();
    assertThat(reports).allMatch(report -> report.state() == State.UNCHANGED);
    assertThat(reports).extracting(ServerReport::answering).containsExactly(true, true, false);
    assertThat(reports.get(1).problem()).contains("pp_size");
    assertThat(reports.get(2).problem()).isEqualTo("GET /server_info: could not connect");
    assertThat(servers.getFirst().paths()).containsExactly("/server_info");
  }

  @ParameterizedTest
  @CsvSource({
    "/init_weights_update_group, UNCHANGED, UNCHANGED",
    "/pause_generation, PAUSED, MAYBE_PAUSED",
    "/end_weight_update, UPDATED, PARTLY_UPDATED",
    "/continue_generation, RESUMED, UPDATED"
  })
  void aRefusalSaysWhereEachServerStands(String path, State other, State refusing) {
    WeightPush push = push(SGLANG, 1, 1);
    servers
        .get(1)
        .overrides
        .put(path, () -> new Answer(200, "{\"success\":false,\"message\":\"no\"}"));
    PushFailedException failure = failure(push);
    assertThat(failure)
        .hasMessageStartingWith(servers.get(1).url() + ": POST " + path + ": HTTP 200: no");
    assertThat(failure.servers()).extracting(ServerReport::state).containsExactly(other, refusing);
    assertThat(servers.getFirst().paused)
        .isEqualTo(other == State.PAUSED || other == State.UPDATED);
  }

  @ParameterizedTest
  @EnumSource
  void anHttpFailureCancelsTheBroadcastAndAnotherPushMendsIt(InferenceEngine engine) {
    WeightPush push = push(engine, 1, 1).version("v2");
    servers
        .get(1)
        .overrides
        .put(updatePath(engine), onRequest(3, () -> new Answer(500, "no\nroom")));
    PushFailedException failure = failure(push);
    assertThat(failure.servers())
        .allMatch(report -> report.state() == State.PARTLY_UPDATED && report.buckets() == 2);
    assertThat(failure)
        .hasMessageContaining(servers.get(1).url() + " is paused, with an incomplete update")
        .hasMessageContaining("HTTP 500: no room");
    assertThat(servers).allMatch(server -> server.paused && server.version == null);

    push.push().blockLast();
    assertUpdated();
  }

  @ParameterizedTest
  @EnumSource
  void aServerThatDiesIsNamed(InferenceEngine engine) {
    WeightPush push = push(engine, 1, 1);
    StandIn dying = servers.get(1);
    dying.overrides.put(
        updatePath(engine),
        onRequest(
            2,
            () -> {
              dying.close();
              throw new IllegalStateException("dead");
            }));
    List<ServerReport> reports = failure(push).servers();
    assertThat(reports).extracting(ServerReport::answering).containsExactly(true, false);
    assertThat(reports)
        .allMatch(each -> each.state() == State.PARTLY_UPDATED && each.buckets() == 1);
    assertThat(servers.getFirst().paused).isTrue();
  }

  @Test
  void aSilentServerIsATimeout() {
    WeightPush push = push(VLLM, 1).timeout(Duration.ofMillis(200));
    CompletableFuture<Answer> never = new CompletableFuture<>();
    servers.getFirst().overrides.put("/get_world_size", never::join);
    assertThat(failure(push))
        .hasMessageContaining("does not answer")
        .hasMessageContaining("no reply within");
    never.cancel(false);
  }

  @Test
  void aFileThatShrinksMeanwhileFailsThePushBeforeItsBucketIsAnnounced() {
    WeightPush push = push(VLLM, 1);
    servers
        .getFirst()
        .overrides
        .put(
            "/pause",
            () -> {
              try {
                truncate();
              } catch (IOException e) {
                throw new UncheckedIOException(e);
              }
              return null;
            });
    int buckets = push.plan().buckets().size();
    PushFailedException failure = failure(push);
    assertThat(failure).hasCauseInstanceOf(SafetensorsException.class);
    assertThat(failure.servers())
        .containsExactly(
            new ServerReport(
                servers.getFirst().url(), State.PARTLY_UPDATED, buckets - 1, true, null));
  }

  @Test
  void anErrorOfTheJvmAlsoAbortsAndReports() throws Exception {
    WeightPush push = push(VLLM, 1);
    StandIn server = servers.getFirst();
    AtomicBoolean thrown = new AtomicBoolean();
    copying =
        () -> {
          if (server.updating && !thrown.getAndSet(true)) {
            throw new OutOfMemoryError("in a reader");
          }
          return true;
        };
    CompletableFuture<?> pushed = push.push().then().toFuture();
    Throwable failure = pushed.handle((_, error) -> error).get();
    assertThat(failure)
        .isInstanceOf(PushFailedException.class)
        .hasMessageStartingWith("java.lang.OutOfMemoryError: in a reader")
        .hasMessageContaining("do not resume it");
    assertThat(server.updating).isFalse();
  }

  @Test
  void aCancelLogsTheFailureThatItsSubscriberHadNotTaken() {
    WeightPush push = push(VLLM, 1);
    servers.getFirst().overrides.put("/update_weights", () -> new Answer(500, "no room"));
    CompletableFuture<Void> ended = new CompletableFuture<>();
    Mono<?> untilEnded = Mono.never().doOnCancel(() -> ended.complete(null));
    try (Logs logs = new Logs()) {
      StepVerifier.create(push.pushUntil(untilEnded), 0)
          .then(() -> Wait.until("the push has ended", ended::isDone))
          .thenCancel()
          .verify();
      Wait.until("the states are logged", () -> logs.text().contains("do not resume it"));
    }
  }

  @Test
  void aSchedulerThatRejectsProgressStillLeavesTheStatesInTheLog() {
    WeightPush push = push(VLLM, 1);
    Schedulers.Snapshot original =
        Schedulers.setFactoryWithSnapshot(
            new Schedulers.Factory() {
              @Override
              public Scheduler newBoundedElastic(int cap, int queued, ThreadFactory f, int ttl) {
                return Schedulers.fromExecutor(_ -> {
                  throw new RejectedExecutionException("full");
                });
              }
            });
    try (Logs logs = new Logs()) {
      StepVerifier.create(push.push(), 0).verifyError(RejectedExecutionException.class);
      Wait.until("the states are logged", () -> logs.text().contains("is not paused by this push"));
    } finally {
      Schedulers.resetFrom(original);
    }
  }

  @Test
  void stoppingReportsAndCancellingFrees() {
    WeightPush push = push(SGLANG, 1);
    StandIn server = servers.getFirst();
    Sinks.Empty<Void> stop = Sinks.empty();
    server.overrides.put(
        SGLANG_UPDATE,
        onRequest(
            2,
            () -> {
              stop.tryEmitEmpty();
              return null;
            }));
    assertThatThrownBy(() -> push.pushUntil(stop.asMono()).blockLast())
        .hasMessageStartingWith("the push was stopped")
        .hasMessageContaining("do not resume it");

    server.requests.clear();
    CompletableFuture<Disposable> running = new CompletableFuture<>();
    server.overrides.put(
        SGLANG_UPDATE,
        onRequest(
            2,
            () -> {
              running.join().dispose();
              return null;
            }));
    running.complete(push.push().subscribe());
    Wait.until("it has left", () -> server.paths().contains("/destroy_weights_update_group"));
    assertThat(server.paths()).doesNotContain("/continue_generation");
  }
}
