package io.tensorrelay.tensor;

import java.util.List;

/// The element types of safetensors. Elements are little-endian; those under a byte are packed.
public enum DType {
  BOOL(0, 8, "BOOL", "bool"),
  UINT8(1, 8, "U8", "uint8"),
  INT8(2, 8, "I8", "int8"),
  UINT16(3, 16, "U16", "uint16"),
  INT16(4, 16, "I16", "int16"),
  UINT32(5, 32, "U32", "uint32"),
  INT32(6, 32, "I32", "int32"),
  UINT64(7, 64, "U64", "uint64"),
  INT64(8, 64, "I64", "int64"),
  FLOAT16(9, 16, "F16", "float16"),
  BFLOAT16(10, 16, "BF16", "bfloat16"),
  FLOAT32(11, 32, "F32", "float32"),
  FLOAT64(12, 64, "F64", "float64"),
  COMPLEX64(13, 64, "C64", "complex64"),
  FLOAT8_E4M3(14, 8, "F8_E4M3", "float8_e4m3fn"),
  FLOAT8_E5M2(15, 8, "F8_E5M2", "float8_e5m2"),
  FLOAT8_E8M0(16, 8, "F8_E8M0", "float8_e8m0fnu"),
  FLOAT8_E4M3FNUZ(17, 8, "F8_E4M3FNUZ", "float8_e4m3fnuz"),
  FLOAT8_E5M2FNUZ(18, 8, "F8_E5M2FNUZ", "float8_e5m2fnuz"),
  FLOAT4_E2M1(19, 4, "F4", "float4_e2m1fn"),
  FLOAT6_E2M3(20, 6, "F6_E2M3", "float6_e2m3fn"),
  FLOAT6_E3M2(21, 6, "F6_E3M2", "float6_e3m2fn");

  private static final List<DType> ALL = List.of(values());

  private final int code;
  private final int bits;
  private final String safetensorsName;
  private final String label;

  DType(int code, int bits, String safetensorsName, String label) {
    this.code = code;
    this.bits = bits;
    this.safetensorsName = safetensorsName;
    this.label = label;
  }

  /// The type with this [#code()].
  public static DType ofCode(int code) {
    if (code < 0 || code >= ALL.size()) {
      throw new IllegalArgumentException("unknown dtype code " + code);
    }
    return ALL.get(code);
  }

  /// The type with this safetensors name (`BF16`) or PyTorch name (`bfloat16`, `torch.bfloat16`).
  public static DType parse(String name) {
    for (DType type : ALL) {
      if (name.equals(type.safetensorsName)
          || name.equals(type.label)
          || name.equals("torch." + type.label)) {
        return type;
      }
    }
    throw new IllegalArgumentException("unknown dtype '" + name + "'");
  }

  /// The number that stands for this type on the wire.
  public int code() {
    return code;
  }

  public int bits() {
    return bits;
  }

  public String safetensorsName() {
    return safetensorsName;
  }

  /// The bytes that this many elements take.
  ///
  /// @throws IllegalArgumentException if that overflows, or packed elements end inside a byte
  public long byteSize(long elements) {
    if (elements < 0 || elements > Long.MAX_VALUE / bits) {
      throw new IllegalArgumentException(
          "the size of " + elements + " elements of " + this + " is out of range");
    }
    long total = elements * bits;
    if (total % Byte.SIZE != 0) {
      throw new IllegalArgumentException(
          elements + " elements of " + this + " do not fill a whole number of bytes");
    }
    return total / Byte.SIZE;
  }

  /// The name in PyTorch's style, such as `bfloat16`.
  @Override
  public String toString() {
    return label;
  }
}
