package io.tensorrelay.tensor;

import io.tensorrelay.internal.HalfFloats;
import java.lang.foreign.MemorySegment;
import java.util.Set;
import java.util.function.Function;
import java.util.function.IntFunction;

/// Copies between a [Tensor] and Java arrays.
///
/// The array must match the tensor in length and element type; a `byte[]` matches any type. These
/// call [#copyFrom(MemorySegment)] and [#copyTo(MemorySegment)], and block as those do.
public abstract sealed class ArrayCopies permits Tensor {
  private static final Set<DType> SHORTS =
      Set.of(DType.INT16, DType.UINT16, DType.FLOAT16, DType.BFLOAT16);
  private static final Set<DType> HALVES = Set.of(DType.FLOAT16, DType.BFLOAT16);
  private static final Set<DType> INTS = Set.of(DType.INT32, DType.UINT32);
  private static final Set<DType> LONGS = Set.of(DType.INT64, DType.UINT64);
  private static final Set<DType> FLOATS = Set.of(DType.FLOAT32, DType.COMPLEX64);

  ArrayCopies() {}

  public abstract DType dtype();

  public abstract long byteSize();

  /// Fills the tensor from a segment of the same size, and returns the tensor.
  ///
  /// On a GPU this blocks, so it is refused on Reactor's non-blocking threads. It is also refused
  /// while a transfer or another copy uses these bytes, unless that is a put which has ended.
  public abstract Tensor copyFrom(MemorySegment source);

  /// Copies the tensor into a segment of the same size. It blocks as `copyFrom` does, and is
  /// refused while something is writing into the tensor.
  public abstract void copyTo(MemorySegment destination);

  public final Tensor copyFrom(byte[] values) {
    return copyFrom(MemorySegment.ofArray(values));
  }

  public final Tensor copyFrom(boolean[] values) {
    expect(Set.of(DType.BOOL), "boolean");
    byte[] bytes = new byte[values.length];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) (values[i] ? 1 : 0);
    }
    return copyFrom(bytes);
  }

  /// Fills a 16-bit tensor with these bit patterns.
  public final Tensor copyFrom(short[] values) {
    expect(SHORTS, "short");
    return copyFrom(MemorySegment.ofArray(values));
  }

  public final Tensor copyFrom(int[] values) {
    expect(INTS, "int");
    return copyFrom(MemorySegment.ofArray(values));
  }

  public final Tensor copyFrom(long[] values) {
    expect(LONGS, "long");
    return copyFrom(MemorySegment.ofArray(values));
  }

  /// Fills a float tensor, rounding for the 16-bit types. A complex element takes two values.
  public final Tensor copyFrom(float[] values) {
    if (HALVES.contains(dtype())) {
      return copyFrom(HalfFloats.narrow(dtype(), values));
    }
    expect(FLOATS, "float");
    return copyFrom(MemorySegment.ofArray(values));
  }

  public final Tensor copyFrom(double[] values) {
    expect(Set.of(DType.FLOAT64), "double");
    return copyFrom(MemorySegment.ofArray(values));
  }

  public final byte[] toByteArray() {
    return toArray(Byte.BYTES, byte[]::new, MemorySegment::ofArray);
  }

  public final boolean[] toBooleanArray() {
    expect(Set.of(DType.BOOL), "boolean");
    byte[] bytes = toByteArray();
    boolean[] values = new boolean[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      values[i] = bytes[i] != 0;
    }
    return values;
  }

  public final short[] toShortArray() {
    expect(SHORTS, "short");
    return toArray(Short.BYTES, short[]::new, MemorySegment::ofArray);
  }

  public final int[] toIntArray() {
    expect(INTS, "int");
    return toArray(Integer.BYTES, int[]::new, MemorySegment::ofArray);
  }

  public final long[] toLongArray() {
    expect(LONGS, "long");
    return toArray(Long.BYTES, long[]::new, MemorySegment::ofArray);
  }

  public final float[] toFloatArray() {
    if (HALVES.contains(dtype())) {
      return HalfFloats.widen(dtype(), toShortArray());
    }
    expect(FLOATS, "float");
    return toArray(Float.BYTES, float[]::new, MemorySegment::ofArray);
  }

  public final double[] toDoubleArray() {
    expect(Set.of(DType.FLOAT64), "double");
    return toArray(Double.BYTES, double[]::new, MemorySegment::ofArray);
  }

  private <A> A toArray(int width, IntFunction<A> create, Function<A, MemorySegment> wrap) {
    long length = byteSize() / width;
    if (length > Integer.MAX_VALUE - 8) {
      throw new IllegalStateException(this + " is too large for an array: use copyTo, or views");
    }
    A array = create.apply((int) length);
    copyTo(wrap.apply(array));
    return array;
  }

  private void expect(Set<DType> types, String element) {
    if (!types.contains(dtype())) {
      throw new IllegalArgumentException(this + " does not hold " + element + " values");
    }
  }
}
