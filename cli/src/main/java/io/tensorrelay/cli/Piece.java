package io.tensorrelay.cli;

import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorFactory;
import io.tensorrelay.tensor.TensorSpec;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/// Part of a model that travels as one tensor: a whole tensor if that is small, or else a run of
/// its bytes. Memory then depends on neither the model nor its largest tensor.
record Piece(TensorSpec whole, long offset, long bytes) {
  static final long MAX_BYTES = 16 << 20;

  /// The pieces of a model, in the order in which they travel.
  static Stream<Piece> all(Manifest manifest) {
    return manifest.tensors().stream().flatMap(Piece::split);
  }

  static Stream<Piece> split(TensorSpec spec) {
    long size = spec.byteSize();
    return LongStream.range(0, Math.max(1, Math.ceilDiv(size, MAX_BYTES)))
        .map(index -> index * MAX_BYTES)
        .mapToObj(offset -> new Piece(spec, offset, Math.min(MAX_BYTES, size - offset)));
  }

  /// How it travels. It has no name, because a file's names can be longer than the wire's.
  TensorSpec spec() {
    return isWhole()
        ? TensorSpec.of(whole.dtype(), whole.shape())
        : TensorSpec.of(DType.UINT8, Shape.of(bytes));
  }

  boolean isWhole() {
    return bytes == whole.byteSize();
  }

  boolean isLast() {
    return offset + bytes == whole.byteSize();
  }

  boolean follows(Piece other) {
    return whole.equals(other.whole) && offset == other.offset + other.bytes;
  }

  /// Reads it into a new tensor, which the caller closes.
  Tensor load(SafetensorsReader reader, TensorFactory pool) {
    TensorSpec spec = spec();
    try (Tensor tensor = pool.allocate(spec.dtype(), spec.shape())) {
      reader.read(whole.name(), offset, tensor);
      return tensor.retain();
    }
  }
}
