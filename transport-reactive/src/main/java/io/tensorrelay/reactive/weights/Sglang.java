package io.tensorrelay.reactive.weights;

import io.tensorrelay.group.Peers;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/// SGLang's requests. Its workers join a custom group of `torch.distributed`.
///
/// - To count the workers: `GET /server_info`, or after a 404 `/get_server_info`.
/// - To look for an encoder: `GET /model_info`, or after a 404 `/get_model_info`.
/// - To join: `POST /init_weights_update_group`, with a new group name for each push.
/// - To pause: `POST /pause_generation`, then `GET /flush_cache` until no request is pending.
/// - To open the update: `POST /begin_weight_update`.
/// - To load each bucket: `POST /update_weights_from_distributed`, the last with `weight_version`.
/// - To close the update: `POST /end_weight_update`.
/// - To resume: `POST /continue_generation`.
/// - To leave: `POST /destroy_weights_update_group`.
///
/// They follow `weight_updater.py` at commit `027814e`, for joining and both formats, and the HTTP
/// routes, their keys, the models' loaders and the caches at `8905cbd` of the fork
/// `modal-projects/sglang`.
record Sglang(String group, boolean flat, boolean keepEmbeddings, @Nullable String version)
    implements Protocol {
  /// The settings that keep results outside the server, where other deployments may share them.
  private static final List<String> OUTSIDE_CACHES =
      List.of(
          "hicache_storage_backend",
          "enable_lmcache",
          "enable_mm_global_cache",
          "enable_prefix_mm_cache");

  /// No model has it. Many loaders skip such a name, and the others refuse it.
  static final TensorSpec PROBE =
      new TensorSpec("tensor_relay.rotary_emb.inv_freq", DType.FLOAT32, Shape.of(1));

  /// Its status tells a release with that route, 405, from one without, 404.
  static final Call HAS_BEGIN = Call.get("/begin_weight_update");

  /// With both keys set, the routes that describe a server take only the ordinary one.
  static boolean isForAdmins(Call call) {
    return !call.path().endsWith("_info") && !call.equals(HAS_BEGIN);
  }

  /// An update that changes no weight.
  Call probe() {
    return update(List.of(PROBE), false);
  }

  @Override
  public Peers peers() {
    return Peers.PYTORCH_CUSTOM;
  }

  /// PyTorch has no NCCL type for these two. A flat bucket is bytes.
  @Override
  public boolean carries(DType dtype) {
    return flat || (dtype != DType.INT16 && dtype != DType.FLOAT8_E8M0);
  }

  @Override
  public List<Call> describe() {
    return List.of(Call.get("/server_info"), Call.get("/get_server_info"));
  }

  @Override
  public int ranks(Reply description) {
    boolean replicas =
        isSeveral(description, "dp_size")
            && !"true".equals(description.fields().get("enable_dp_attention"));
    if (replicas || isSeveral(description, "pp_size")) {
      throw new IllegalArgumentException(
          "SGLang numbers its workers by tensor-parallel rank alone, so with a "
              + (replicas ? "dp_size" : "pp_size")
              + " above 1 they cannot join one group");
    }
    for (String setting : OUTSIDE_CACHES) {
      if (description.isSet(setting)) {
        throw new IllegalArgumentException(
            "it would go on reading what the old weights put into a cache that /flush_cache does not empty: start it without --"
                + setting.replace('_', '-'));
      }
    }
    return description.count("tp_size");
  }

  /// `rl_on_policy_target` turns the cache of embeddings off.
  @Override
  public List<Call> describeModel(Reply description) {
    return keepEmbeddings || description.isSet("rl_on_policy_target")
        ? List.of()
        : List.of(Call.get("/model_info"), Call.get("/get_model_info"));
  }

  @Override
  public void checkModel(Reply model) {
    if (model.isSet("has_image_understanding") || model.isSet("has_audio_understanding")) {
      throw new IllegalArgumentException(
          "its model takes images or audio, and /flush_cache keeps the embeddings that the old weights made of them. Start it with SGLANG_VLM_CACHE_SIZE_MB=0, or leave its encoder unchanged, and then give --keep-embeddings or keepEmbeddings(true)");
    }
  }

  private static boolean isSeveral(Reply description, String field) {
    return description.fields().containsKey(field) && description.count(field) > 1;
  }

  @Override
  public Call join(Invitation invitation) {
    return Call.post(
        "/init_weights_update_group",
        json -> {
          invitation.write(json);
          json.writeStringProperty("group_name", group);
          json.writeStringProperty("backend", "nccl");
        });
  }

  @Override
  public Call pause() {
    return Call.post("/pause_generation");
  }

  @Override
  public Optional<Call> flush() {
    return Optional.of(Call.get("/flush_cache"));
  }

  @Override
  public Call begin() {
    return Call.post("/begin_weight_update", json -> json.writeStringProperty("selector", "all"));
  }

  @Override
  public Call update(List<TensorSpec> tensors, boolean last) {
    return Call.post(
        "/update_weights_from_distributed",
        json -> {
          Protocol.writeTensors(json, tensors, "dtypes");
          json.writeStringProperty("group_name", group);
          json.writeBooleanProperty("flush_cache", false);
          if (flat) {
            json.writeStringProperty("load_format", "flattened_bucket");
          }
          if (last && version != null) {
            json.writeStringProperty("weight_version", version);
          }
        });
  }

  @Override
  public Call end(boolean whole) {
    return Call.post("/end_weight_update");
  }

  @Override
  public Call resume() {
    return Call.post("/continue_generation");
  }

  @Override
  public Optional<Call> leave() {
    return Optional.of(
        Call.post(
            "/destroy_weights_update_group",
            json -> json.writeStringProperty("group_name", group)));
  }
}
