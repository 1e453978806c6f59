package io.tensorrelay.kit.group;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.DoubleSummaryStatistics;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/// Small whole numbers that every dtype holds exactly, and what they must come to.
final class Numbers {
  private Numbers() {}

  /// What `from` has for `to`. Different for every two ranks and every position.
  static float[] of(int from, int to, int count) {
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = (float) (from * 5 + to + i % 10_007 * 25);
    }
    return values;
  }

  static float[] concat(int size, IntFunction<float[]> part) {
    FloatBuffer all =
        FloatBuffer.allocate(IntStream.range(0, size).map(rank -> part.apply(rank).length).sum());
    IntStream.range(0, size).forEach(rank -> all.put(part.apply(rank)));
    return all.array();
  }

  static float[] sum(int size, IntFunction<float[]> part) {
    float[] total = part.apply(0);
    for (int rank = 1; rank < size; rank++) {
      float[] values = part.apply(rank);
      for (int i = 0; i < total.length; i++) {
        total[i] += values[i];
      }
    }
    return total;
  }

  static double reduce(ReduceOp op, double[] values) {
    DoubleSummaryStatistics all = Arrays.stream(values).summaryStatistics();
    return switch (op) {
      case SUM -> all.getSum();
      case PRODUCT -> Arrays.stream(values).reduce(1, (a, b) -> a * b);
      case MIN -> all.getMin();
      case MAX -> all.getMax();
      case AVERAGE -> all.getAverage();
    };
  }

  static byte[] encode(DType dtype, double[] values) {
    ByteBuffer bytes =
        ByteBuffer.allocate((int) dtype.byteSize(values.length)).order(ByteOrder.LITTLE_ENDIAN);
    for (double value : values) {
      int single = Float.floatToIntBits((float) value);
      int half = Float.floatToFloat16((float) value) & 0xFFFF;
      switch (dtype) {
        case INT8, UINT8 -> bytes.put((byte) (long) value);
        case INT32, UINT32 -> bytes.putInt((int) (long) value);
        case INT64, UINT64 -> bytes.putLong((long) value);
        case FLOAT64 -> bytes.putDouble(value);
        case FLOAT32 -> bytes.putInt(single);
        case BFLOAT16 -> bytes.putShort((short) (single >> 16));
        case FLOAT16 -> bytes.putShort((short) half);
        case FLOAT8_E5M2 -> bytes.put((byte) (half >> 8));
        case FLOAT8_E4M3 ->
            bytes.put((byte) (value == 0 ? 0 : (half >> 8 & 0x80) | (((half & 0x7FFF) >> 7) - 64)));
        default -> throw new IllegalArgumentException(dtype.toString());
      }
    }
    return bytes.array();
  }
}
