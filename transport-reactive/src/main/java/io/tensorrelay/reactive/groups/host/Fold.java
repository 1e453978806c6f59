package io.tensorrelay.reactive.groups.host;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.lang.foreign.ValueLayout.JAVA_SHORT;

import io.tensorrelay.internal.HalfFloats;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import java.lang.foreign.MemorySegment;
import java.util.List;

/// Reduces host memory, in rank order, so that every rank gets the same bits. Floats are combined
/// as doubles and rounded at the end. The output may be one of the inputs.
final class Fold {
  private static final int BLOCK = 512;

  private Fold() {}

  static void run(List<MemorySegment> inputs, MemorySegment output, Call.Reduction how) {
    long count = output.byteSize() / how.dtype().byteSize(1);
    switch (how.dtype()) {
      case INT8, UINT8, INT32, UINT32, INT64, UINT64 -> {
        if (how.op() == ReduceOp.AVERAGE) {
          averageIntegers(inputs, output, count, how.dtype());
        } else {
          integers(inputs, output, count, how.dtype(), how.op());
        }
      }
      default -> floats(inputs, output, count, how.dtype(), how.op());
    }
  }

  private static void integers(
      List<MemorySegment> inputs, MemorySegment output, long count, DType dtype, ReduceOp op) {
    boolean unsigned = isUnsigned(dtype);
    int spare = Long.SIZE - dtype.bits();
    for (long i = 0; i < count; i++) {
      // Kept in the high bits, where a long wraps and compares as the narrower type does.
      long total = load(inputs.getFirst(), i, spare) << spare;
      for (int rank = 1; rank < inputs.size(); rank++) {
        long value = load(inputs.get(rank), i, spare);
        long high = value << spare;
        boolean less = unsigned ? Long.compareUnsigned(high, total) < 0 : high < total;
        total =
            switch (op) {
              case SUM, AVERAGE -> total + high;
              case PRODUCT -> total * value;
              case MIN -> less ? high : total;
              case MAX -> less ? total : high;
            };
      }
      total = unsigned ? total >>> spare : total >> spare;

      store(output, i, spare, total);
    }
  }

  /// Rounds toward zero. The quotients and the remainders are summed apart, so nothing overflows.
  private static void averageIntegers(
      List<MemorySegment> inputs, MemorySegment output, long count, DType dtype) {
    boolean unsigned = isUnsigned(dtype);
    int spare = Long.SIZE - dtype.bits();
    int ranks = inputs.size();
    for (long i = 0; i < count; i++) {
      long quotients = 0;
      long remainders = 0;
      for (int rank = 0; rank < ranks; rank++) {
        long loaded = load(inputs.get(rank), i, spare);
        long value = unsigned ? (loaded << spare) >>> spare : loaded;
        long quotient = unsigned ? Long.divideUnsigned(value, ranks) : Math.floorDiv(value, ranks);
        quotients += quotient;
        remainders += value - quotient * ranks;
      }
      long floor = quotients + remainders / ranks;
      store(
          output, i, spare, !unsigned && floor < 0 && remainders % ranks != 0 ? floor + 1 : floor);
    }
  }

  private static boolean isUnsigned(DType dtype) {
    return dtype == DType.UINT8 || dtype == DType.UINT32 || dtype == DType.UINT64;
  }

  private static long load(MemorySegment memory, long index, int spare) {
    return switch (spare) {
      case 0 -> memory.getAtIndex(JAVA_LONG, index);
      case Integer.SIZE -> memory.getAtIndex(JAVA_INT, index);
      default -> memory.get(JAVA_BYTE, index);
    };
  }

  private static void store(MemorySegment memory, long index, int spare, long value) {
    switch (spare) {
      case 0 -> memory.setAtIndex(JAVA_LONG, index, value);
      case Integer.SIZE -> memory.setAtIndex(JAVA_INT, index, (int) value);
      default -> memory.set(JAVA_BYTE, index, (byte) value);
    }
  }

  private static void floats(
      List<MemorySegment> inputs, MemorySegment output, long count, DType dtype, ReduceOp op) {
    double[] totals = new double[(int) Math.min(count, BLOCK)];
    double[] values = new double[totals.length];
    for (long start = 0; start < count; start += BLOCK) {
      int length = (int) Math.min(BLOCK, count - start);
      widen(inputs.getFirst(), dtype, start, length, totals);
      for (int rank = 1; rank < inputs.size(); rank++) {
        widen(inputs.get(rank), dtype, start, length, values);
        combine(totals, values, length, op);
      }
      for (int i = 0; op == ReduceOp.AVERAGE && i < length; i++) {
        totals[i] /= inputs.size();
      }
      narrow(totals, length, output, dtype, start);
    }
  }

  private static void combine(double[] totals, double[] values, int length, ReduceOp op) {
    for (int i = 0; i < length; i++) {
      totals[i] =
          op == ReduceOp.SUM || op == ReduceOp.AVERAGE
              ? totals[i] + values[i]
              : op == ReduceOp.PRODUCT
                  ? totals[i] * values[i]
                  : op == ReduceOp.MIN
                      ? Math.min(totals[i], values[i])
                      : Math.max(totals[i], values[i]);
    }
  }

  private static void widen(
      MemorySegment memory, DType dtype, long start, int length, double[] values) {
    if (dtype == DType.FLOAT32) {
      for (int i = 0; i < length; i++) {
        values[i] = memory.getAtIndex(JAVA_FLOAT, start + i);
      }
      return;
    }
    for (int i = 0; i < length; i++) {
      long at = start + i;
      values[i] =
          switch (dtype) {
            case FLOAT64 -> memory.getAtIndex(JAVA_DOUBLE, at);
            case FLOAT16 -> Float.float16ToFloat(memory.getAtIndex(JAVA_SHORT, at));
            case BFLOAT16 -> Float.intBitsToFloat(memory.getAtIndex(JAVA_SHORT, at) << Short.SIZE);
            default -> float8(dtype).decode(memory.get(JAVA_BYTE, at));
          };
    }
  }

  private static void narrow(
      double[] values, int length, MemorySegment memory, DType dtype, long start) {
    if (dtype == DType.FLOAT32) {
      for (int i = 0; i < length; i++) {
        memory.setAtIndex(JAVA_FLOAT, start + i, (float) values[i]);
      }
      return;
    }
    for (int i = 0; i < length; i++) {
      long at = start + i;
      switch (dtype) {
        case FLOAT64 -> memory.setAtIndex(JAVA_DOUBLE, at, values[i]);
        case FLOAT16 -> memory.setAtIndex(JAVA_SHORT, at, Float.floatToFloat16((float) values[i]));
        case BFLOAT16 ->
            memory.setAtIndex(JAVA_SHORT, at, HalfFloats.toBfloat16((float) values[i]));
        default -> memory.set(JAVA_BYTE, at, float8(dtype).encode(values[i]));
      }
    }
  }

  private static Float8 float8(DType dtype) {
    return dtype == DType.FLOAT8_E4M3 ? Float8.E4M3 : Float8.E5M2;
  }
}
