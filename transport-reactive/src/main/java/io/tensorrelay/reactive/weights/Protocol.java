package io.tensorrelay.reactive.weights;

import io.tensorrelay.group.Peers;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Optional;
import tools.jackson.core.JsonGenerator;

/// The requests of one engine, in the order in which a push makes them.
sealed interface Protocol permits Sglang, Vllm {
  /// Where a server's workers find the group, and the first of their ranks.
  record Invitation(String host, int port, int firstRank, int worldSize) {
    void write(JsonGenerator json) {
      json.writeStringProperty("master_address", host);
      json.writeNumberProperty("master_port", port);
      json.writeNumberProperty("rank_offset", firstRank);
      json.writeNumberProperty("world_size", worldSize);
    }
  }

  Peers peers();

  /// Whether the server can receive a tensor of a type that it has a name for.
  boolean carries(DType dtype);

  /// Asks for the server's size. Each later call is for releases that lack those before it.
  List<Call> describe();

  /// The number of ranks that the server will take.
  ///
  /// @throws IllegalArgumentException if the reply does not say, or the server cannot be updated
  int ranks(Reply description);

  /// Asks whether the server's model fills a cache that [#flush] leaves alone. Each later call is
  /// for releases that lack those before it.
  ///
  /// @param description the reply to [#describe]
  default List<Call> describeModel(Reply description) {
    return List.of();
  }

  /// Takes the reply to that.
  ///
  /// @throws IllegalArgumentException if the server would go on using what the old weights made
  default void checkModel(Reply model) {}

  Call join(Invitation invitation);

  Call pause();

  /// Empties the caches. It is refused with status 400 while requests are pending.
  Optional<Call> flush();

  /// Opens an update. Older releases lack it, and then get no [#end].
  Call begin();

  Call update(List<TensorSpec> tensors, boolean last);

  /// Closes an update, which is `whole` unless the push has failed.
  Call end(boolean whole);

  Call resume();

  Optional<Call> leave();

  static void writeTensors(JsonGenerator json, List<TensorSpec> tensors, String dtypesName) {
    json.writeArrayPropertyStart("names");
    tensors.forEach(spec -> json.writeString(spec.name()));
    json.writeEndArray();
    json.writeArrayPropertyStart(dtypesName);
    tensors.forEach(spec -> json.writeString(spec.dtype().toString()));
    json.writeEndArray();
    json.writeArrayPropertyStart("shapes");
    for (TensorSpec spec : tensors) {
      long[] dims = spec.shape().toArray();
      json.writeArray(dims, 0, dims.length);
    }
    json.writeEndArray();
  }
}
