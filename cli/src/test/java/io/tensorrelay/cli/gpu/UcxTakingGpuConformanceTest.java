package io.tensorrelay.cli.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.ucx.NeedsUcx;
import io.tensorrelay.tensor.Device;
import org.junit.jupiter.api.Test;

/// The path that GPU memory takes over RDMA, here over UCX's TCP. UCX then waits for a copy of each
/// segment, so this is slow on a GPU that many processes share.
@NeedsUcx
class UcxTakingGpuConformanceTest extends GpuConformance {
  UcxTakingGpuConformanceTest() {
    super(Subject.onGpu("ucx").withOption(RelayBuilder.UCX_TAKES_GPU, "true"));
  }

  /// The kit would pass with a UCX that lacks CUDA too, by staging.
  @Test
  void ucxIsGivenTheGpusMemory() {
    try (Relay relay =
        Relay.builder()
            .rank(0)
            .worldSize(1)
            .sendTo(0)
            .receiveFrom(0)
            .transport("ucx")
            .option(RelayBuilder.UCX_TAKES_GPU, "true")
            .connect()
            .block()) {
      assertThat(relay.transport(0, Device.cuda(0)).reason()).endsWith("it takes GPU memory");
    }
  }
}
