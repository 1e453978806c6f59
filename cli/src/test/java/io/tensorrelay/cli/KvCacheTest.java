package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("slow")
class KvCacheTest {
  @Test
  void noPageIsWrongOverShm() throws Exception {
    handOff("shm", "cpu", 90);
  }

  @Test
  void noPageIsWrongOverTcp() throws Exception {
    handOff("tcp", "cpu", 300);
  }

  @Test
  @NeedsGpu
  void noPageIsWrongOnAGpu() throws Exception {
    handOff("cuda-ipc", "cuda:0", 300);
  }

  private static void handOff(String transport, String device, int requests) throws Exception {
    try (Cli run = new Cli("kv-cache", "--transport", transport, "--requests", requests)) {
      run.assertSucceeds();
      assertThat(run.out())
          .matches(
              "%d requests to %s over %s: %d right, %d cancelled \\([1-9][0-9]* within a layer\\), 0 wrong"
                  .formatted(requests, device, transport, requests / 3 * 2, requests / 3));
    }
  }
}
