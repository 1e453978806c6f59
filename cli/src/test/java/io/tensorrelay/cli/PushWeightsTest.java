package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/// What `push-weights` does without a GPU or a server.
class PushWeightsTest {
  private static final String FIRST = "http://127.0.0.1:1";
  private static final String SECOND = "http://127.0.0.1:2";

  @TempDir Path folder;

  @Test
  void aDryRunPrintsTheBucketsAndTheRequests() throws Exception {
    Models.write(folder.resolve("model.safetensors"), Models.of(3, 400));
    try (Cli cli =
        new Cli(
            "push-weights",
            folder,
            "--engine=vllm",
            "--server",
            FIRST,
            SECOND,
            "--bucket=1KiB",
            "--dry-run")) {
      cli.assertSucceeds();
      assertThat(cli.out().lines())
          .containsSubsequence(
              "Bucket 1: 800 B in 2 tensors, from 't0' uint8[400]",
              "Bucket 2: 400 B in 1 tensor, from 't2' uint8[400]",
              "Device memory: 1.2 kB",
              "GET " + FIRST + "/get_world_size",
              "POST "
                  + SECOND
                  + "/init_weight_transfer_engine {\"init_info\":{\"master_address\":\"THIS_HOST\","
                  + "\"master_port\":0,\"rank_offset\":2,\"world_size\":3}}",
              "POST " + SECOND + "/pause?mode=abort&clear_cache=true {}",
              "POST "
                  + FIRST
                  + "/update_weights {\"update_info\":{\"names\":[\"t2\"],"
                  + "\"dtype_names\":[\"uint8\"],\"shapes\":[[400]]}}",
              "POST " + SECOND + "/resume {}");
    }
  }

  @Test
  void aBadModelIsBadInput() throws Exception {
    Path model = Files.writeString(folder.resolve("model.safetensors"), "short");
    try (Cli cli = new Cli("push-weights", model, "--engine=sglang", "--server", FIRST)) {
      cli.assertFails(2, "truncated");
    }
  }
}
