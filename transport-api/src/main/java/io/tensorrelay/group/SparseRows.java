package io.tensorrelay.group;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Tensor;

/// Some rows of a larger tensor. It owns its two tensors.
///
/// @param indices `int64`, of one dimension, with no index twice
/// @param values whose row `i` is row `indices[i]` of the larger tensor
public record SparseRows(Tensor indices, Tensor values) implements AutoCloseable {
  public SparseRows {
    if (indices.dtype() != DType.INT64 || indices.shape().rank() != 1) {
      throw new IllegalArgumentException(
          "indices must be int64 with one dimension, not " + indices.spec());
    }
    if (values.shape().rank() == 0 || values.shape().dim(0) != indices.shape().dim(0)) {
      throw new IllegalArgumentException(
          values.spec()
              + " does not have a row for each of "
              + indices.shape().dim(0)
              + " indices");
    }
  }

  @Override
  public void close() {
    indices.close();
    values.close();
  }
}
