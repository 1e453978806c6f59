package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("slow")
class ExpertsTest {
  @Test
  void theLayerGivesWhatAPlainComputationGives() throws Exception {
    try (Cli cli = new Cli("experts", "--ranks", 3)) {
      cli.assertSucceeds();
      assertThat(cli.out()).isEqualTo("7680 tokens through 3 experts over shm: 0 wrong");
    }
  }

  @NeedsGpu
  @Test
  void itDoesSoOnAGpu() throws Exception {
    try (Cli cli = new Cli("experts", "--ranks", 2, "--device", "cuda:0")) {
      cli.assertSucceeds();
      assertThat(cli.out()).isEqualTo("5120 tokens through 2 experts over cuda-ipc: 0 wrong");
    }
  }
}
