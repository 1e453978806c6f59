package io.tensorrelay.benchmarks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.ucx.NeedsUcx;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Assumptions;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.json.JsonFactory;

@Tag("slow")
class BenchTest {
  private final StringWriter out = new StringWriter();
  private final StringWriter err = new StringWriter();

  private int bench(String arguments) {
    return Bench.commandLine()
        .setOut(new PrintWriter(out))
        .setErr(new PrintWriter(err))
        .execute(("--warmup 0.02 --seconds 0.05 " + arguments).split(" ", -1));
  }

  /// The numbers of the JSON on standard output, by their paths.
  private Map<String, Double> numbers() {
    Map<String, Double> numbers = new HashMap<>();
    try (JsonParser json =
        new JsonFactory().createParser(ObjectReadContext.empty(), out.toString())) {
      for (JsonToken token = json.nextToken(); token != null; token = json.nextToken()) {
        if (token.isNumeric()) {
          numbers.put(json.streamReadContext().pathAsPointer().toString(), json.getDoubleValue());
        }
      }
    }
    return numbers;
  }

  @ParameterizedTest
  @CsvSource({
    "--case long-link --bytes 100KiB, /socket_gb_per_second",
    "--case idle-peers --peers 20, /alone_gb_per_second"
  })
  void comparesLinks(String arguments, String other) {
    assertThat(bench(arguments + " --rounds 1 --json")).as(err::toString).isZero();
    assertThat(numbers())
        .containsKeys("/gb_per_second", "/throughput_ratio", other)
        .allSatisfy((_, value) -> assertThat(value).isPositive());
  }

  @ParameterizedTest
  @CsvSource({
    "--transport shm --case latency --bytes 4099 --floor, /floor/p50_us",
    "--transport shm --case stream --bytes 1MiB --floor, /throughput_ratio",
    "--transport tcp --case stream --bytes 3 --streams 20 --open 50, /streams",
    "--transport tcp --bytes 5 --idle park --floor, /p50_ratio",
    "--transport tcp --case pages --pages 7 --bytes 1001, /pages",
    "--transport shm --case varied --bytes 9MiB, /count",
    "--transport shm --case stream --self, /count"
  })
  void printsOneJsonObject(String arguments, String extra) {
    assertThat(bench(arguments + " --json")).as(err::toString).isZero();
    assertThat(out.toString()).hasLineCount(1);
    assertThat(numbers())
        .containsKeys("/p50_us", "/p99_us", "/per_second", "/gb_per_second", extra)
        .allSatisfy((_, value) -> assertThat(value).isPositive());
  }

  /// In a network namespace, since `ucx_perftest` listens on every address.
  @NeedsUcx
  @ParameterizedTest
  @CsvSource({"latency, p50 is .*x the floor's", "stream, throughput is [0-9]+% of the floor's"})
  void ucxPerftestIsTheFloorOfUcx(String kind, String comparison, @TempDir Path folder) {
    List<String> command =
        new ArrayList<>(
            List.of("unshare", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"));
    try (Spawned trial = new Spawned(folder, Map.of(), command)) {
      assumeTrue(trial.exitCode(Duration.ofSeconds(10)) == 0, "no namespace can be made here");
    }
    String arguments = "--transport ucx --floor --warmup 0.02 --seconds 0.05 --case " + kind;
    command.addAll(Spawned.java(Bench.class, (Object[]) arguments.split(" ", -1)));
    try (Spawned bench = new Spawned(folder, Map.of(), command)) {
      bench.assertSucceeds(Duration.ofSeconds(50));
      assertThat(bench.output()).containsPattern(comparison).doesNotContain("NaN");
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "--bytes 0",
        "--bytes 1kg",
        "--transport udp",
        "--streams 2",
        "--transport nccl --floor",
        "--pages 2",
        "--case pages --pages 0",
        "--pause 5",
        "--case parked --pause 0",
        "--case varied --device cpu --land-on cuda:0",
        "--case wrapped --transport shm",
        "--case decode --bytes 6",
        "--idle never",
        "--case calls --floor",
        "--named-streams",
        "--case calls --bytes 1",
        "--only shm",
        "--all --bytes 1",
        "--all --only nothing"
      })
  void badUsageIsExitCodeTwo(String arguments) {
    assertThat(bench(arguments)).isEqualTo(2);
    assertThat(out.toString()).isEmpty();
  }

  @Test
  void allShowsAnAbsentPeerAndPlots(@TempDir Path plots) {
    String rows = "shm.latency.(128B|4KiB)|shm.block|shm.idle";
    assertThat(bench("--all --rounds 2 --python /no/python --only " + rows + " --plots " + plots))
        .as(err::toString)
        .isZero();
    assertThat(out.toString())
        .contains("native floor", "absent: no PyTorch", "of a core at the sender")
        .containsPattern("Gloo / p50 .* not measured")
        .containsPattern("heap bytes per put .* met");
    assertThat(plots.resolve("latency.svg")).content().contains("<polyline");
    assertThat(plots.resolve("throughput.svg")).content().contains("<polyline");
  }

  @Test
  void aTrickleIsComparedWithAFutexAndReportsItsCpu() {
    assertThat(bench("--transport shm --case parked --pause 5 --floor --json"))
        .as(err::toString)
        .isZero();
    assertThat(numbers())
        .containsKeys("/p50_ratio", "/sender_cpu_percent", "/receiver_cpu_percent");
    assertThat(numbers().get("/count")).isBetween(3.0, 11.0);
    assertThat(numbers().get("/floor/count")).isBetween(3.0, 11.0);
  }

  @Test
  void allPrintsOneJsonObject() {
    assertThat(bench("--all --rounds 1 --only shm.pages --json")).as(err::toString).isZero();
    assertThat(numbers())
        .containsKeys("/rows/0/contenders/0/p50_us", "/rows/0/contenders/2/p50_ratio");
  }

  @Test
  void allGoesOnWithoutAGpu() {
    assumeTrue(Machine.gpus() == 0);
    assertThat(bench("--all --only ^gpu")).as(err::toString).isZero();
    assertThat(out.toString()).contains("absent: no GPU").doesNotContain(" met");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "--transport host --case all-reduce --ranks 3 --bytes 100003",
        "--transport host --case broadcast",
        "--transport host --case all-gather --ranks 1",
        "--transport host --case all-to-all --unchecked",
        "--transport shm --case signal --bytes 70001",
        "--transport shm --case round-trip"
      })
  void groupsAndSignalsReportAsTheOtherCasesDo(String arguments) {
    printsOneJsonObject(arguments, "/count");
  }

  @ParameterizedTest
  @ValueSource(strings = {"", " --named-streams"})
  @Timeout(120)
  void callsAreComparedWithGrpcIfPythonHasIt(String how) throws InterruptedException {
    Python python =
        new Python(
            System.getenv().getOrDefault("TENSOR_RELAY_PYTHON", "python3"), Path.of("../python"));
    python.problemWith("import tensor_relay").ifPresent(Assumptions::abort);

    assertThat(bench("--case calls --streams 64 --python-peer ../python --json" + how))
        .as(err::toString)
        .isZero();
    assertThat(numbers())
        .containsEntry("/count", 64.0 * 5)
        .containsKeys("/p50_us", "/p99_us", "/jvm_cpu_us", "/python_cpu_us");
    if (python.problemWith("import grpc").isEmpty()) {
      assertThat(numbers()).containsKeys("/grpc/jvm_cpu_us", "/grpc/python_cpu_us", "/p99_ratio");
    } else {
      assertThat(err.toString()).contains("has no grpcio");
    }
  }
}
