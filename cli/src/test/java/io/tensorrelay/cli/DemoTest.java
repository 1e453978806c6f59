package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;

@Tag("slow")
class DemoTest {
  @Test
  void reportsACheckedTransfer() throws Exception {
    try (Cli demo = new Cli("demo", "--device=cpu")) {
      demo.assertSucceeds();
      assertThat(demo.out())
          .containsPattern("Transport +shm")
          .containsPattern("Why +\\w")
          .containsPattern("Checked +every byte")
          .containsPattern("Latency +[0-9.]+ us")
          .containsPattern("Throughput +[0-9.]+ GB/s");
    }
  }

  @Test
  void itsProcessesDieWithIt() throws Exception {
    try (Cli demo = new Cli("demo", "--device=cpu")) {
      assertThat(demo.firstLine()).startsWith("Transport");
      List<ProcessHandle> ranks = demo.process().children().toList();
      assertThat(ranks).hasSize(2);
      demo.process().toHandle().destroyForcibly();
      // An orphan's command goes when it exits, whether or not anything reaps it.
      Flux.interval(Duration.ofMillis(20))
          .any(_ -> ranks.stream().allMatch(rank -> rank.info().command().isEmpty()))
          .block();
      assertThat(demo.out()).doesNotContain("Throughput");
    }
  }

  @Test
  void oneWrongBitFailsTheCheck() {
    List<Tensor> model =
        DemoModel.specs().stream()
            .map(spec ->
                Tensor.wrap(Arena.ofAuto().allocate(spec.byteSize()), spec.dtype(), spec.shape())
                    .named(spec.name())
                    .copyFrom(DemoModel.contents(spec)))
            .toList();
    assertThat(DemoModel.check(model)).isPositive();
    byte[] bytes = model.getLast().toByteArray();
    bytes[1234] ^= 1;
    model.getLast().copyFrom(bytes);
    assertThatThrownBy(() -> DemoModel.check(model)).hasMessageContaining("byte 1234");
    model.forEach(Tensor::close);
  }
}
