package io.tensorrelay.benchmarks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.tensor.Device;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.json.JsonFactory;

class BenchTest {
  private final StringWriter out = new StringWriter();
  private final StringWriter err = new StringWriter();

  private int bench(String arguments) {
    return Bench.commandLine()
        .setOut(new PrintWriter(out))
        .setErr(new PrintWriter(err))
        .execute(("--warmup 0.1 --seconds 0.2 " + arguments).split(" ", -1));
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
    "--transport shm --case latency --bytes 4099 --floor, /floor/p50_us",
    "--transport shm --case stream --bytes 1MiB --floor, /throughput_ratio",
    "--transport tcp --case stream --bytes 3 --streams 20, /streams"
  })
  void printsOneJsonObject(String arguments, String extra) {
    assertThat(bench(arguments + " --json")).as(err::toString).isZero();
    assertThat(out.toString()).hasLineCount(1);
    assertThat(numbers())
        .containsKeys("/p50_us", "/p99_us", "/per_second", "/gb_per_second", extra)
        .allSatisfy((_, value) -> assertThat(value).isPositive());
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "--bytes 0",
        "--bytes 1kg",
        "--transport udp",
        "--streams 2",
        "--transport tcp --floor"
      })
  void badUsageIsExitCodeTwo(String arguments) {
    assertThat(bench(arguments)).isEqualTo(2);
    assertThat(out.toString()).isEmpty();
  }

  @Test
  void failsWhenOtherDataArrivesThanWasExpected() {
    assertThatThrownBy(() -> Harness.run(plan(1), plan(2))).hasMessageContaining("wrong data");
  }

  private static Plan plan(long seed) {
    Duration brief = Duration.ofMillis(100);
    return new Plan("shm", Plan.Case.LATENCY, 4096, 1, Device.cpu(), brief, brief, "", seed);
  }
}
