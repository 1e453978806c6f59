package io.tensorrelay;

import io.tensorrelay.internal.Implementation;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Map;

/// A tensor or message that a peer is ready to send. [Relay#get] fetches it, once.
///
/// @param engineId the sender's engine id
/// @param source the sender's rank
/// @param destination the only rank that can fetch it
/// @param epoch names the link, so that an offer cannot outlive it
/// @param id names the offer within the link
/// @param requestId the stream's name or the prepared put's request id; empty on the default stream
/// @param tensors what it holds: one tensor, unless it is a message
/// @param device where the sender has the first tensor
public record Offer(
    String engineId,
    int source,
    int destination,
    long epoch,
    long id,
    String requestId,
    List<TensorSpec> tensors,
    Device device,
    Map<String, String> attributes) {

  public Offer {
    tensors = List.copyOf(tensors);
    attributes = Map.copyOf(attributes);
  }

  /// Reads what [#toJson()] wrote.
  ///
  /// @throws IllegalArgumentException if it is malformed, or of an unknown version
  public static Offer fromJson(String json) {
    return Implementation.get().readOffer(json);
  }

  /// The offer as versioned JSON, for the application to carry to the receiver.
  public String toJson() {
    return Implementation.get().writeOffer(this);
  }

  /// The description of its only tensor.
  public TensorSpec spec() {
    if (tensors.size() != 1) {
      throw new IllegalStateException("this offer holds " + tensors.size() + " tensors");
    }
    return tensors.getFirst();
  }
}
