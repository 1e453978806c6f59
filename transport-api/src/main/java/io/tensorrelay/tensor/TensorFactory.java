package io.tensorrelay.tensor;

import java.util.function.UnaryOperator;

/// Makes tensors, which the caller closes.
///
/// Each `copyOf` allocates a tensor and fills it as [Tensor]'s `copyFrom` does. If that throws, no
/// tensor is left open.
public interface TensorFactory {
  /// Takes uninitialised memory on the default device.
  Tensor allocate(DType dtype, Shape shape);

  default Tensor copyOf(DType dtype, Shape shape, byte[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, boolean[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, short[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, int[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, long[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, float[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  default Tensor copyOf(DType dtype, Shape shape, double[] values) {
    return filled(dtype, shape, tensor -> tensor.copyFrom(values));
  }

  private Tensor filled(DType dtype, Shape shape, UnaryOperator<Tensor> fill) {
    try (Tensor tensor = allocate(dtype, shape)) {
      return fill.apply(tensor).retain();
    }
  }
}
