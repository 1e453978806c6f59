package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.reactive.weights.StandIn.Answer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.nio.file.Files;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// Pushes that a server would confirm, and then answer from the wrong weights.
class WrongWeightsTest extends PushFixture {
  /// Each tensor takes more than half a bucket.
  private void layer(String names) {
    specs =
        Stream.of(names.split(" +"))
            .map(name -> new TensorSpec("model.layers.0." + name, DType.UINT8, Shape.of(3000)))
            .toList();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "attn.kv_a_proj_with_mqa.weight attn.kv_a_proj_with_mqa.weight_scale_inv attn.q_a_proj.weight attn.q_a_proj.weight_scale_inv",
        "attn.indexer.weights_proj.weight attn.indexer.wk.weight attn.indexer.wk.weight_scale_inv",
        "attn.wkv.weight attn.wq_a.scale attn.wq_a.weight",
        "attn.compressor.wgate.weight attn.compressor.wkv.weight",
        "attn.wo_a.scale attn.wo_a.weight",
        "mlp.down_proj.qweight mlp.down_proj.qzeros mlp.down_proj.scales",
        "mlp.experts.down_proj_blocks mlp.experts.down_proj_scales"
      })
  void whatALoaderFusesSharesARequest(String fused) {
    layer(fused.replaceFirst(" ", " attn.kv_b_proj.weight "));

    assertThat(push(SGLANG, 1).plan().buckets())
        .extracting(bucket -> bucket.tensors().size())
        .containsExactly(specs.size() - 1, 1);
  }

  @ParameterizedTest
  @CsvSource({
    "VLLM, attn.q_proj.weight attn.v_proj.weight, attn.k_proj",
    "VLLM, attn.q_proj.weight attn.v_proj.weight norm.weight, attn.k_proj",
    "VLLM, attn.q_proj.weight attn.o_proj.weight, attn.k_proj",
    "VLLM, mlp.up_proj.weight, mlp.gate_proj",
    "VLLM, attn.o_proj.bias, attn.o_proj.weight",
    "VLLM, mlp.experts.0.w2.weight mlp.experts.2.w2.weight, mlp.experts.1.w2.weight",
    "SGLANG, attn.q_a_proj.weight, attn.kv_a_proj_with_mqa"
  })
  void aPartOfWhatIsFusedIsRefusedBeforeAnyRequest(
      InferenceEngine engine, String names, String missing) {
    layer(names);

    assertThatThrownBy(push(engine, 1).push()::blockLast)
        .hasMessageContaining("without 'model.layers.0." + missing + "'");
    assertThat(servers.getFirst().requests).isEmpty();
  }

  @ParameterizedTest
  @CsvSource({
    "VLLM, attn.q_proj.weight attn.k_proj.weight attn.v_proj.weight",
    "VLLM, attn.q_proj.weight attn.kv_a_proj_with_mqa.weight mlp.up_proj.weight input_layernorm.weight",
    "SGLANG, attn.q_proj.weight attn.v_proj.weight"
  })
  void whatTheEngineLoadsRightIsPushed(InferenceEngine engine, String names) {
    layer(names);

    push(engine, 1).push().blockLast();
    assertUpdated();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "/server_info | \"hicache_storage_backend\":\"file\" | without --hicache-storage-backend",
        "/server_info | \"enable_lmcache\":true | without --enable-lmcache",
        "/model_info | \"has_image_understanding\":true | SGLANG_VLM_CACHE_SIZE_MB=0"
      })
  void aCacheThatWouldOutliveTheOldWeightsIsRefusedWithItsSetting(
      String path, String field, String advice) {
    WeightPush push = push(SGLANG, 1);
    servers.getFirst().overrides.put(path, () -> new Answer(200, "{\"tp_size\":1," + field + "}"));

    assertThatThrownBy(push.push()::blockLast).hasMessageContaining(advice);
    assertThat(servers.getFirst().paths()).doesNotContain("/pause_generation");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "\"num_experts\":3 | mlp.experts.0.w2.weight mlp.experts.1.w2.weight | mlp.experts.2.w2.weight",
        "\"attention_bias\":true | self_attn.q_proj.weight norm.weight | self_attn.q_proj.bias"
      })
  void whatOnlyTheConfigShowsToBeMissingIsRefused(String field, String names, String missing)
      throws IOException {
    Files.writeString(folder.resolve("config.json"), "{" + field + "}");
    layer(names);
    assertThatThrownBy(push(InferenceEngine.VLLM, 1)::plan)
        .hasMessageContaining("without 'model.layers.0." + missing + "'");

    layer(names + " " + missing);
    assertThat(push(InferenceEngine.VLLM, 1).plan().buckets()).isNotEmpty();
  }

  @Test
  void aVisionModelIsPushedOnceItsEmbeddingsMayStay() {
    WeightPush push = push(SGLANG, 1).keepEmbeddings(true);
    servers
        .getFirst()
        .overrides
        .put("/model_info", () -> new Answer(200, "{\"has_image_understanding\":true}"));

    push.push().blockLast();
    assertUpdated();
  }
}
