package io.tensorrelay.reactive.safetensors;

import io.tensorrelay.tensor.TensorSpec;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// What a model holds, without its data.
///
/// @param tensors with distinct names
/// @param metadata the file's `__metadata__`, or null if it has none
public record Manifest(List<TensorSpec> tensors, @Nullable Map<String, String> metadata) {
  public Manifest {
    tensors = List.copyOf(tensors);
    metadata = metadata == null ? null : Collections.unmodifiableMap(new LinkedHashMap<>(metadata));
    Set<String> names = new HashSet<>(Set.of(Header.METADATA));
    for (TensorSpec tensor : tensors) {
      if (!names.add(tensor.name())) {
        throw new IllegalArgumentException("the name of " + tensor + " is taken");
      }
    }
  }

  /// Reads what [#toJson()] wrote.
  ///
  /// @throws SafetensorsException if it is malformed
  public static Manifest fromJson(byte[] json) {
    return HeaderParser.parse("manifest", json).manifest();
  }

  /// The UTF-8 header of a safetensors file that has these tensors in this order.
  public byte[] toJson() {
    return Header.of(this).toJson();
  }

  /// The size of all its tensors.
  public long byteSize() {
    return tensors.stream().mapToLong(TensorSpec::byteSize).reduce(0, Math::addExact);
  }
}
