package io.tensorrelay.internal;

import io.tensorrelay.tensor.DType;

/// Converts between `float` and the two 16-bit float types, rounding to nearest even.
public final class HalfFloats {
  private HalfFloats() {}

  public static short[] narrow(DType dtype, float[] values) {
    short[] halves = new short[values.length];
    for (int i = 0; i < values.length; i++) {
      halves[i] = dtype == DType.FLOAT16 ? Float.floatToFloat16(values[i]) : toBfloat16(values[i]);
    }
    return halves;
  }

  public static float[] widen(DType dtype, short[] halves) {
    float[] values = new float[halves.length];
    for (int i = 0; i < halves.length; i++) {
      values[i] =
          dtype == DType.FLOAT16
              ? Float.float16ToFloat(halves[i])
              : Float.intBitsToFloat(halves[i] << 16);
    }
    return values;
  }

  public static short toBfloat16(float value) {
    int bits = Float.floatToIntBits(value);
    int rounding = Float.isNaN(value) ? 0 : 0x7FFF + ((bits >>> 16) & 1);
    return (short) ((bits + rounding) >>> 16);
  }
}
