package io.tensorrelay.dlpack;

import io.tensorrelay.tensor.DType;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.ValueLayout;

/// Where the fields of a managed tensor lie, on a 64-bit machine.
///
/// @param tensor the offset of its `DLTensor`
record Struct(long bytes, long deleter, long tensor, boolean versioned) {
  static final Struct VERSIONED = new Struct(80, 16, 32, true);
  static final Struct LEGACY = new Struct(64, 56, 0, false);
  static final FunctionDescriptor DELETER = FunctionDescriptor.ofVoid(ValueLayout.JAVA_LONG);

  // Of the versioned structure.
  static final long MAJOR = 0;
  static final long MINOR = 4;
  static final long FLAGS = 24;
  static final long READ_ONLY = 1;
  static final long IS_COPIED = 2;
  static final long SUBBYTE_PADDED = 4;

  // Of a DLTensor.
  static final long DATA = 0;
  static final long DEVICE_TYPE = 8;
  static final long DEVICE_ID = 12;
  static final long RANK = 16;
  static final long TYPE_CODE = 20;
  static final long BITS = 21;
  static final long LANES = 22;
  static final long SHAPE = 24;
  static final long STRIDES = 32;
  static final long BYTE_OFFSET = 40;

  static final int CPU = 1;
  static final int CUDA = 2;
  static final int PINNED_HOST = 3;

  /// The `DLDataTypeCode` that, with its bits, names a dtype.
  static int typeCode(DType dtype) {
    return switch (dtype) {
      case INT8, INT16, INT32, INT64 -> 0;
      case UINT8, UINT16, UINT32, UINT64 -> 1;
      case FLOAT16, FLOAT32, FLOAT64 -> 2;
      case BFLOAT16 -> 4;
      case COMPLEX64 -> 5;
      case BOOL -> 6;
      case FLOAT8_E4M3 -> 10;
      case FLOAT8_E4M3FNUZ -> 11;
      case FLOAT8_E5M2 -> 12;
      case FLOAT8_E5M2FNUZ -> 13;
      case FLOAT8_E8M0 -> 14;
      case FLOAT6_E2M3 -> 15;
      case FLOAT6_E3M2 -> 16;
      case FLOAT4_E2M1 -> 17;
    };
  }

  /// The row-major strides of these dimensions, in elements.
  static long[] compactStrides(long[] dims) {
    long[] strides = new long[dims.length];
    long stride = 1;
    for (int axis = dims.length - 1; axis >= 0; axis--) {
      strides[axis] = stride;
      stride *= Math.max(1, dims[axis]);
    }
    return strides;
  }
}
