package io.tensorrelay.reactive.groups.host;

import io.tensorrelay.internal.SmallFloats;
import io.tensorrelay.tensor.DType;

/// The two 8-bit float types that can be reduced. Rounding is to nearest even, and saturates.
enum Float8 {
  E4M3(DType.FLOAT8_E4M3, 3, 7, 0x7E),
  E5M2(DType.FLOAT8_E5M2, 2, 15, 0x7B);

  private static final int SIGN = 0x80;
  private static final int NAN = 0x7F;

  private final DType dtype;
  private final int mantissaBits;
  private final int bias;
  private final int largest;

  Float8(DType dtype, int mantissaBits, int bias, int largest) {
    this.dtype = dtype;
    this.mantissaBits = mantissaBits;
    this.bias = bias;
    this.largest = largest;
  }

  double decode(byte bits) {
    return SmallFloats.decode(dtype, bits & 0xFF);
  }

  byte encode(double value) {
    if (Double.isNaN(value)) {
      return NAN;
    }
    double magnitude = Math.min(Math.abs(value), decode((byte) largest));
    int exponent = Math.max(Math.getExponent(magnitude), 1 - bias);
    // A significand that rounds up to the next power of two carries into the exponent by itself.
    int significand = (int) Math.rint(Math.scalb(magnitude, mantissaBits - exponent));
    int code = ((exponent + bias - 1) << mantissaBits) + significand;
    return (byte) (code | (Math.copySign(1, value) < 0 ? SIGN : 0));
  }
}
