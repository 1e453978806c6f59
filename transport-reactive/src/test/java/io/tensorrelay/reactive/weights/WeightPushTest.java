package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static io.tensorrelay.reactive.weights.InferenceEngine.VLLM;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.support.Jvm;
import io.tensorrelay.reactive.weights.PushProgress.Stage;
import io.tensorrelay.reactive.weights.StandIn.Answer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import reactor.test.StepVerifier;

/// Whole pushes, on the model of a GPU. Only the runs beside Python show that NCCL agrees.
@Tag("slow")
class WeightPushTest extends PushFixture {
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

  @Test
  void theTimeoutMayBeEndless() {
    push(SGLANG, 1).timeout(ChronoUnit.FOREVER.getDuration()).push().blockLast();
    assertUpdated();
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
  void noRequestGoesOnAConnectionThatTheServerCouldBeClosing() {
    push(VLLM, 1).push().blockLast();

    assertThat(servers.getFirst().clientPorts).hasSameSizeAs(servers.getFirst().requests);
  }

  /// Pushes to a stand-in by a name that only this JVM's hosts file has.
  static final class ByName extends PushFixture {
    public static void main(String[] args) {
      ByName fixture = new ByName();
      fixture.folder = Path.of(args[0]);
      WeightPush push = fixture.push(VLLM);
      fixture.servers.add(new StandIn(1));
      push.server(URI.create("http://stack_vllm:" + fixture.servers.getFirst().url().getPort()))
          .push()
          .blockLast();
      fixture.assertUpdated();
      fixture.nothingIsLeft();
      System.out.println("pushed");
    }
  }

  @Test
  void aServersNameMayHaveAnUnderscore(@TempDir Path etc) throws Exception {
    Path hosts = Files.writeString(etc.resolve("hosts"), "127.0.0.1 stack_vllm localhost\n");

    assertThat(
            Jvm.run(
                List.of(),
                List.of("-Djdk.net.hosts.file=" + hosts),
                ByName.class,
                folder.toString()))
        .contains("pushed");
  }
}
