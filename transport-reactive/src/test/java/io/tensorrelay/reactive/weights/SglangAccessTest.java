package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.reactive.weights.StandIn.Answer;
import java.util.Map;
import org.junit.jupiter.api.Test;

/// SGLang's two keys, the check of its link, and its newer PyTorch.
class SglangAccessTest extends PushFixture {
  private static final String UPDATE = "/update_weights_from_distributed";

  private WeightPush checked(int beginStatus, int... gpus) {
    WeightPush push = push(SGLANG, gpus).checkLink(true);
    for (StandIn server : servers) {
      server.overrides.put("/begin_weight_update", () -> new Answer(beginStatus, "no"));
    }
    return push;
  }

  @Test
  void theAdminKeyGoesOnlyWithWhatChangesAServer() {
    push(SGLANG, 1).apiKey("user").adminKey("admin").push().blockLast();

    assertUpdated();
    assertThat(servers.getFirst().keys)
        .containsKeys("/server_info", "/model_info", "/flush_cache", UPDATE)
        .allSatisfy((path, key) ->
            assertThat(key).isEqualTo(path.endsWith("_info") ? "Bearer user" : "Bearer admin"));
  }

  @Test
  void theLinkCarriesABroadcastBeforeAnyPause() {
    WeightPush push = checked(404, 2, 1);
    servers.getLast().refusesProbes = true;
    push.push().blockLast();

    assertUpdated();
    for (StandIn server : servers) {
      assertThat(server.paths()).containsSequence(UPDATE, "/pause_generation");
    }
    assertThat(push.plan().requests())
        .map(request -> request.uri().getPath())
        .containsSequence(UPDATE, "/pause_generation");
  }

  @Test
  void underNccl2TheServersAreInvitedWhileThePusherJoins() {
    Map<String, String> nccl2 = Map.of("TORCH_DIST_USE_NCCL2", "1");
    WeightPush push = push(SGLANG, 1).group(group -> group.environment(nccl2));
    servers.getFirst().environment = nccl2;

    push.push().blockLast();
    assertUpdated();
  }

  @Test
  void aLinkThatFailsPausesNoServer() {
    WeightPush push = checked(404, 1, 1);
    servers.getLast().overrides.put(UPDATE, () -> new Answer(400, "NCCL error"));

    assertThatThrownBy(push.push()::blockLast).hasMessageContaining("NCCL error");
    assertThat(servers).noneMatch(server -> server.paths().contains("/pause_generation"));
  }

  @Test
  void aReleaseThatOpensItsUpdatesGetsNoneBeforeThat() {
    assertThatThrownBy(checked(405, 1).push()::blockLast).hasMessageContaining("cannot be checked");
    assertThat(servers.getFirst().paths()).doesNotContain(UPDATE, "/pause_generation");
  }
}
