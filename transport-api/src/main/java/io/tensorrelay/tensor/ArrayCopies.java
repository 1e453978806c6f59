package io.tensorrelay.tensor;

import io.tensorrelay.error.BadValueException;
import io.tensorrelay.internal.HalfFloats;
import io.tensorrelay.internal.SmallFloats;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Set;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.IntStream;

/// Copies between a [Tensor] and Java arrays.
///
/// The array must match the tensor in length and element type; a `byte[]` matches any type. Reading
/// also widens integers to integers and floats to floats, which is exact. These call
/// [#copyFrom(MemorySegment)] and [#copyTo(MemorySegment)], and block as those do.
public abstract sealed class ArrayCopies permits Tensor {
  private static final Set<DType> SHORTS =
      Set.of(DType.INT16, DType.UINT16, DType.FLOAT16, DType.BFLOAT16);
  private static final Set<DType> BYTES = Set.of(DType.INT8, DType.UINT8);
  private static final Set<DType> NARROW =
      Set.of(DType.INT8, DType.UINT8, DType.INT16, DType.UINT16);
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

  /// A copy of the bytes, in native order.
  public final ByteBuffer toByteBuffer() {
    return ByteBuffer.wrap(toByteArray()).order(ByteOrder.nativeOrder());
  }

  public final short[] toShortArray() {
    if (BYTES.contains(dtype())) {
      byte[] narrow = toByteArray();
      int mask = dtype() == DType.UINT8 ? 0xFF : -1;
      short[] values = new short[narrow.length];
      for (int i = 0; i < values.length; i++) {
        values[i] = (short) (narrow[i] & mask);
      }
      return values;
    }
    expect(SHORTS, "short");
    return toArray(Short.BYTES, short[]::new, MemorySegment::ofArray);
  }

  public final int[] toIntArray() {
    if (NARROW.contains(dtype())) {
      short[] narrow = toShortArray();
      int mask = dtype() == DType.UINT16 ? 0xFFFF : -1;
      return IntStream.range(0, narrow.length).map(i -> narrow[i] & mask).toArray();
    }
    expect(INTS, "int");
    return toArray(Integer.BYTES, int[]::new, MemorySegment::ofArray);
  }

  public final long[] toLongArray() {
    if (NARROW.contains(dtype()) || INTS.contains(dtype())) {
      long mask = dtype() == DType.UINT32 ? 0xFFFF_FFFFL : -1;
      return Arrays.stream(toIntArray()).mapToLong(value -> value & mask).toArray();
    }
    expect(LONGS, "long");
    return toArray(Long.BYTES, long[]::new, MemorySegment::ofArray);
  }

  public final float[] toFloatArray() {
    if (SmallFloats.TYPES.contains(dtype())) {
      return SmallFloats.widen(dtype(), toByteArray());
    }
    if (HALVES.contains(dtype())) {
      return HalfFloats.widen(dtype(), toShortArray());
    }
    expect(FLOATS, "float");
    return toArray(Float.BYTES, float[]::new, MemorySegment::ofArray);
  }

  public final double[] toDoubleArray() {
    if (FLOATS.contains(dtype())
        || HALVES.contains(dtype())
        || SmallFloats.TYPES.contains(dtype())) {
      float[] narrow = toFloatArray();
      return IntStream.range(0, narrow.length).mapToDouble(i -> narrow[i]).toArray();
    }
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
      throw new BadValueException(this + " does not hold " + element + " values");
    }
  }
}
