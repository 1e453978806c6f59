package io.tensorrelay.reactive.weights;

import io.tensorrelay.group.Peers;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/// vLLM's requests. Its workers meet in a store, which every release can do, and not by an id.
///
/// - To count the workers: `GET /get_world_size`.
/// - To join: `POST /init_weight_transfer_engine`, with the store's address.
/// - To pause: `POST /pause?mode=abort&clear_cache=true`.
/// - To open the update: `POST /start_weight_update`.
/// - To load each bucket: `POST /update_weights`.
/// - To close the update: `POST /finish_weight_update`, with `weight_version`.
/// - To resume: `POST /resume`.
///
/// They follow the RLHF `api_router.py` at commit `0100a21`, for every route; the API reference of
/// v0.16.0 and v0.30.0, for `init_info`; and the pause and `reload/layerwise.py` at `425c4ea` of
/// the fork `wzhao18/vllm`, which ignores `weight_version`.
record Vllm(PauseMode mode, @Nullable String version) implements Protocol {
  @Override
  public Peers peers() {
    return Peers.VLLM;
  }

  /// Its broadcasts are typed, and NCCL has no type for these two.
  @Override
  public boolean carries(DType dtype) {
    return dtype != DType.INT16 && dtype != DType.FLOAT8_E8M0;
  }

  @Override
  public List<Call> describe() {
    return List.of(Call.get("/get_world_size"));
  }

  @Override
  public int ranks(Reply description) {
    return description.count("world_size");
  }

  @Override
  public Call join(Invitation invitation) {
    return Call.post(
        "/init_weight_transfer_engine",
        json -> {
          json.writeObjectPropertyStart("init_info");
          invitation.write(json);
          json.writeEndObject();
        });
  }

  @Override
  public Call pause() {
    return Call.post("/pause?mode=" + mode.name().toLowerCase(Locale.ROOT) + "&clear_cache=true");
  }

  @Override
  public Optional<Call> flush() {
    return Optional.empty();
  }

  @Override
  public Call begin() {
    return Call.post("/start_weight_update");
  }

  @Override
  public Call update(List<TensorSpec> tensors, boolean last) {
    return Call.post(
        "/update_weights",
        json -> {
          json.writeObjectPropertyStart("update_info");
          Protocol.writeTensors(json, tensors, "dtype_names");
          json.writeEndObject();
        });
  }

  @Override
  public Call end(boolean whole) {
    return Call.post(
        "/finish_weight_update",
        json -> {
          if (whole && version != null) {
            json.writeStringProperty("weight_version", version);
          }
        });
  }

  @Override
  public Call resume() {
    return Call.post("/resume");
  }

  @Override
  public Optional<Call> leave() {
    return Optional.empty();
  }
}
