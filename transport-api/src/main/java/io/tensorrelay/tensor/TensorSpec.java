package io.tensorrelay.tensor;

import static java.util.Objects.requireNonNull;

/// A tensor's description, without its memory.
///
/// @param name empty if the tensor has none
public record TensorSpec(String name, DType dtype, Shape shape) {
  public TensorSpec {
    requireNonNull(name, "name");
    var _ = dtype.byteSize(shape.elements());
  }

  public static TensorSpec of(DType dtype, Shape shape) {
    return new TensorSpec("", dtype, shape);
  }

  public long byteSize() {
    return dtype.byteSize(shape.elements());
  }

  @Override
  public String toString() {
    return (name.isEmpty() ? "" : "'" + name + "' ") + dtype + shape;
  }
}
