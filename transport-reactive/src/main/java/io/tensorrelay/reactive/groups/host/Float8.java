package io.tensorrelay.reactive.groups.host;

/// The two 8-bit float types that can be reduced. Rounding is to nearest even, and saturates.
enum Float8 {
  E4M3(3, 7, 0x7E),
  E5M2(2, 15, 0x7B);

  private static final int SIGN = 0x80;
  private static final int NAN = 0x7F;
  private static final int E5M2_INFINITY = 0x7C;

  private final int mantissaBits;
  private final int bias;
  private final int largest;

  Float8(int mantissaBits, int bias, int largest) {
    this.mantissaBits = mantissaBits;
    this.bias = bias;
    this.largest = largest;
  }

  double decode(byte bits) {
    int code = bits & ~SIGN & 0xFF;
    int exponent = code >> mantissaBits;
    int significand = (code & ((1 << mantissaBits) - 1)) | (exponent == 0 ? 0 : 1 << mantissaBits);
    double magnitude =
        code <= largest
            ? Math.scalb((double) significand, Math.max(exponent, 1) - bias - mantissaBits)
            : code == E5M2_INFINITY ? Double.POSITIVE_INFINITY : Double.NaN;
    return bits < 0 ? -magnitude : magnitude;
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
