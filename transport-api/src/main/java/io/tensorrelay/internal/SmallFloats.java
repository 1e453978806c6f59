package io.tensorrelay.internal;

import io.tensorrelay.tensor.DType;
import java.util.Set;

/// Reads the float types of 8 and 4 bits, every value of which is a `float`.
public final class SmallFloats {
  public static final Set<DType> TYPES =
      Set.of(
          DType.FLOAT8_E4M3,
          DType.FLOAT8_E5M2,
          DType.FLOAT8_E8M0,
          DType.FLOAT8_E4M3FNUZ,
          DType.FLOAT8_E5M2FNUZ,
          DType.FLOAT4_E2M1);

  private SmallFloats() {}

  /// Of two FP4 values in a byte, the low one comes first.
  public static float[] widen(DType dtype, byte[] bytes) {
    boolean packed = dtype == DType.FLOAT4_E2M1;
    float[] values = new float[Math.multiplyExact(bytes.length, packed ? 2 : 1)];
    for (int i = 0; i < values.length; i++) {
      values[i] = decode(dtype, packed ? (bytes[i / 2] >> (4 * (i % 2))) & 0xF : bytes[i] & 0xFF);
    }
    return values;
  }

  /// The value of these unsigned bits.
  public static float decode(DType dtype, int bits) {
    return switch (dtype) {
      case FLOAT8_E4M3 -> (bits & 0x7F) == 0x7F ? Float.NaN : finite(bits, 4, 3, 7);
      case FLOAT8_E5M2 -> Float.float16ToFloat((short) (bits << 8));
      case FLOAT8_E8M0 -> bits == 0xFF ? Float.NaN : Math.scalb(1f, bits - 127);
      case FLOAT8_E4M3FNUZ -> bits == 0x80 ? Float.NaN : finite(bits, 4, 3, 8);
      case FLOAT8_E5M2FNUZ -> bits == 0x80 ? Float.NaN : finite(bits, 5, 2, 16);
      case FLOAT4_E2M1 -> finite(bits, 2, 1, 1);
      default -> throw new IllegalArgumentException(dtype + " is not among " + TYPES);
    };
  }

  private static float finite(int bits, int exponentBits, int mantissaBits, int bias) {
    int exponent = (bits >> mantissaBits) & ((1 << exponentBits) - 1);
    int significand = (bits & ((1 << mantissaBits) - 1)) | (exponent == 0 ? 0 : 1 << mantissaBits);
    float magnitude = Math.scalb((float) significand, Math.max(exponent, 1) - bias - mantissaBits);
    return bits >> (exponentBits + mantissaBits) == 0 ? magnitude : -magnitude;
  }
}
