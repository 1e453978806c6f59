package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.kit.python.Scripts;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// `push-weights` against Python stand-ins for the servers, all on one GPU.
@NeedsGpu
@Tag("slow")
@Timeout(240)
@Execution(ExecutionMode.CONCURRENT)
class PushWeightsOnGpuTest {
  private static final Duration LIMIT = Duration.ofSeconds(100);
  private static final String UPDATED = "{\"equal\": true, \"paused\": false, \"version\": \"v2\"}";

  @TempDir static Path scripts;
  private static String nccl;

  @TempDir Path folder;
  private final List<Spawned> processes = new ArrayList<>();

  @BeforeAll
  static void findNccl() {
    nccl = Scripts.ncclOfTorch(scripts);
  }

  @AfterEach
  void endProcesses() {
    processes.forEach(Spawned::close);
  }

  @ParameterizedTest
  @ValueSource(strings = {"sglang", "vllm"})
  void twoServersThenGiveTheCheckpointsLogits(String engine) throws Exception {
    Path model = folder.resolve("model");
    List<Spawned> servers = List.of(python(engine, "llama"), python(engine, "llama"));
    python("checkpoint", model).assertSucceeds(LIMIT);
    assertThat(compare(servers.getFirst(), model)).contains("\"equal\": false");

    assertPushes(push(model, engine, servers, "--bucket=768KiB"), servers);
    for (Spawned server : servers) {
      assertThat(compare(server, model)).isEqualTo(UPDATED);
    }
  }

  @ParameterizedTest
  @CsvSource({"sglang, --flatten=true", "vllm, --flatten=false"})
  void nineteenThousandSmallTensorsArrive(String engine, String format) throws Exception {
    List<Spawned> servers = List.of(python(engine, "bag"));
    List<DType> types = List.of(DType.BFLOAT16, DType.FLOAT8_E4M3, DType.FLOAT32, DType.INT64);
    List<TensorSpec> specs = new ArrayList<>();
    specs.add(new TensorSpec("scalar", DType.FLOAT32, Shape.scalar()));
    specs.add(new TensorSpec("empty", DType.FLOAT16, Shape.of(0, 3)));
    for (int i = specs.size(); i < 19_000; i++) {
      specs.add(new TensorSpec("experts." + i, types.get(i % 4), Shape.of(3, i % 251 + 1)));
    }
    Path model = Models.write(folder.resolve("many.safetensors"), new Manifest(specs, null));

    assertPushes(push(model, engine, servers, "--bucket=4MiB", format), servers);
    assertThat(compare(servers.getFirst(), model)).isEqualTo(UPDATED);
  }

  @ParameterizedTest
  @ValueSource(strings = {"sglang", "vllm"})
  void aServerThatDiesEndsThePushAndIsNamed(String engine) {
    List<Spawned> servers = List.of(python(engine, "bag"), python(engine, "bag", 2));
    Path model = Models.write(folder.resolve("model.safetensors"), Models.of(4, 32 << 20));

    Spawned push = push(model, engine, servers, "--bucket=32MiB");
    assertThat(push.exitCode(LIMIT)).as(push.output()).isEqualTo(1);
    System.out.print(push.output());
    assertThat(push.lines("  " + url(servers.get(0))))
        .singleElement()
        .asString()
        .contains("paused, with an incomplete update");
    assertThat(push.lines("  " + url(servers.get(1))))
        .singleElement()
        .asString()
        .contains("does not answer", "incomplete update", "buckets confirmed: 1");
  }

  private Spawned python(Object... arguments) {
    return spawn(Scripts.command(scripts, "inference_server.py", arguments));
  }

  private Spawned push(Path model, String engine, List<Spawned> servers, String... options) {
    return spawn(
        Spawned.java(
            Main.class,
            Stream.of(
                    Stream.of("push-weights", model.toString(), "--engine", engine, "--server"),
                    servers.stream().map(PushWeightsOnGpuTest::url),
                    Stream.of("--nccl-library", nccl, "--weight-version=v2"),
                    Stream.of(options))
                .flatMap(part -> part)
                .toArray()));
  }

  private Spawned spawn(List<String> command) {
    Map<String, String> variables = new HashMap<>(Spawned.asNcclHost("host-" + processes.size()));
    variables.put("OMP_NUM_THREADS", "1");
    variables.put("HF_HUB_OFFLINE", "1");
    processes.add(new Spawned(folder, variables, command));
    return processes.getLast();
  }

  private static void assertPushes(Spawned push, List<Spawned> servers) {
    assertThat(push.exitCode(LIMIT))
        .as(() ->
            push.output() + servers.stream().map(Spawned::output).collect(Collectors.joining()))
        .isZero();
    System.out.print(push.output());
  }

  private static String url(Spawned server) {
    Wait.until(
        "the server listens",
        LIMIT,
        () -> !server.lines("listening ").isEmpty() || !server.isAlive());
    assertThat(server.lines("listening ")).as(server.output()).hasSize(1);
    return server.lines("listening ").getFirst();
  }

  private static String compare(Spawned server, Path model) throws Exception {
    try (HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build()) {
      return client
          .send(
              HttpRequest.newBuilder(URI.create(url(server) + "/compare"))
                  .timeout(LIMIT)
                  .POST(BodyPublishers.ofString("{\"path\": \"" + model + "\"}"))
                  .build(),
              BodyHandlers.ofString())
          .body();
    }
  }
}
