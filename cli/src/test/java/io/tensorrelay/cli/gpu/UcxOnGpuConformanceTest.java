package io.tensorrelay.cli.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.ucx.NeedsUcx;
import io.tensorrelay.tensor.Device;
import org.junit.jupiter.api.Test;

@NeedsUcx
class UcxOnGpuConformanceTest extends GpuConformance {
  UcxOnGpuConformanceTest() {
    super(Subject.onGpu("ucx"));
  }

  @Test
  void withoutRdmaTheGpusMemoryIsStaged() {
    try (Relay relay =
        Relay.builder()
            .rank(0)
            .worldSize(1)
            .sendTo(0)
            .receiveFrom(0)
            .transport("ucx")
            .connect()
            .block()) {
      assertThat(relay.transport(0, Device.cuda(0)).reason())
          .endsWith("GPU memory is staged through the host");
    }
  }
}
