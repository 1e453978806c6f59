package io.tensorrelay.tensor;

import java.util.Arrays;

/// The first few values of a tensor, in words.
final class Preview {
  private static final int VALUES = 8;

  private Preview() {}

  static String of(Tensor tensor) {
    if (tensor.device().isGpu()) {
      return tensor.toString();
    }
    long count = Math.min(VALUES, tensor.shape().elements());
    try (Tensor first = tensor.view(tensor.dtype(), Shape.of(count), 0)) {
      String values = list(first);
      return tensor
          + " "
          + (count < tensor.shape().elements() ? values.replace("]", ", ...]") : values);
    } catch (IllegalStateException | IllegalArgumentException unreadable) {
      return tensor.toString();
    }
  }

  private static String list(Tensor tensor) {
    return switch (tensor.dtype()) {
      case BOOL -> Arrays.toString(tensor.toBooleanArray());
      case UINT8, INT8, UINT16, INT16, UINT32, INT32, INT64 ->
          Arrays.toString(tensor.toLongArray());
      case UINT64 ->
          Arrays.stream(tensor.toLongArray()).mapToObj(Long::toUnsignedString).toList().toString();
      case FLOAT64 -> Arrays.toString(tensor.toDoubleArray());
      default -> Arrays.toString(tensor.toFloatArray());
    };
  }
}
