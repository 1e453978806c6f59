package io.tensorrelay;

import io.tensorrelay.tensor.Tensor;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/// Tensors and attributes that are admitted and delivered as a unit. It owns its tensors.
///
/// @param source the rank that sent it, or [#LOCAL] if it was made here
public record Message(List<Tensor> tensors, Map<String, String> attributes, int source)
    implements AutoCloseable {
  /// The source of a message that has not travelled.
  public static final int LOCAL = -1;

  public Message {
    tensors = List.copyOf(tensors);
    attributes = Map.copyOf(attributes);
  }

  public static Message of(Tensor... tensors) {
    return of(List.of(tensors), Map.of());
  }

  public static Message of(List<Tensor> tensors, Map<String, String> attributes) {
    return new Message(tensors, attributes, LOCAL);
  }

  /// A message with one more attribute, which takes over this one's tensors.
  public Message with(String key, String value) {
    Map<String, String> more = new HashMap<>(attributes);
    more.put(key, value);
    return new Message(tensors, more, source);
  }

  /// The first tensor with this name. The message still owns it.
  public Tensor tensor(String name) {
    for (Tensor tensor : tensors) {
      if (tensor.name().equals(name)) {
        return tensor;
      }
    }
    throw new IllegalArgumentException("no tensor '" + name + "' among " + tensors);
  }

  /// Closes every tensor. Safe to repeat.
  @Override
  public void close() {
    tensors.forEach(Tensor::close);
  }
}
