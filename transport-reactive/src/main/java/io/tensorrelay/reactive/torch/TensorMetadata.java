package io.tensorrelay.reactive.torch;

import io.tensorrelay.Offer;
import io.tensorrelay.reactive.ranks.OfferJson;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Map;

/// What sglang-omni's NCCL relay tells a receiver of a tensor. The application carries it.
///
/// @param source the sender's rank
/// @param device where the sender has the tensor
public record TensorMetadata(String engineId, int source, TensorSpec spec, Device device) {

  /// Reads the relay's dictionary, as `json.dumps` writes it.
  ///
  /// @throws IllegalArgumentException if it is malformed, or its size is not its shape's
  public static TensorMetadata fromJson(String json) {
    Offer offer = OfferJson.readCommon(json);
    return new TensorMetadata(offer.engineId(), offer.source(), offer.spec(), offer.device());
  }

  /// The dictionary that the relay's `get_async` takes, for `json.loads`.
  public String toJson() {
    return OfferJson.writeCommon(
        new Offer(engineId, source, 0, 0, 0, "", List.of(spec), device, Map.of()));
  }
}
