package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;

/// Which dtypes can be reduced, and as what. The rules are PyTorch's.
public final class Reducible {
  private Reducible() {}

  /// The reduction of numbers that gives `op` on `dtype`.
  ///
  /// @throws IllegalArgumentException if there is none
  public static Call.Reduction of(DType dtype, ReduceOp op) {
    return switch (dtype) {
      case INT8,
          UINT8,
          INT32,
          UINT32,
          INT64,
          UINT64,
          FLOAT16,
          BFLOAT16,
          FLOAT32,
          FLOAT64,
          FLOAT8_E4M3,
          FLOAT8_E5M2 ->
          new Call.Reduction(dtype, op);
      // A true sum would leave bytes other than 0 and 1, and wrap at 256 ranks.
      case BOOL ->
          as(DType.UINT8, op == ReduceOp.SUM ? ReduceOp.MAX : op, op != ReduceOp.AVERAGE, dtype);
      case COMPLEX64 -> as(DType.FLOAT32, op, op == ReduceOp.SUM || op == ReduceOp.AVERAGE, dtype);
      default -> throw new IllegalArgumentException(dtype + " cannot be reduced, only moved");
    };
  }

  private static Call.Reduction as(DType number, ReduceOp op, boolean defined, DType dtype) {
    if (!defined) {
      throw new IllegalArgumentException(dtype + " has no " + op);
    }
    return new Call.Reduction(number, op);
  }
}
