package io.tensorrelay.dlpack;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.lang.foreign.ValueLayout.JAVA_SHORT;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.util.Arrays;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A producer's managed tensor, on its way to being a [Tensor].
@SuppressWarnings("restricted")
final class Import {
  private static final MethodHandle DELETE = Linker.nativeLinker().downcallHandle(Struct.DELETER);

  private final Struct struct;
  private final MemorySegment managed;
  private final MemorySegment fields;
  private final long flags;

  /// False until nothing can fail any more, since a tensor that is refused stays the caller's.
  private volatile boolean owned;

  Import(Struct struct, MemorySegment pointer) {
    require(pointer.isNative() && pointer.address() != 0, "is null, or on the heap");
    this.struct = struct;
    this.managed = MemorySegment.ofAddress(pointer.address()).reinterpret(struct.bytes());
    int major = struct.versioned() ? managed.get(JAVA_INT, Struct.MAJOR) : 1;
    require(major == 1, "has major version " + major + ", not 1");
    this.fields = managed.asSlice(struct.tensor());
    this.flags = struct.versioned() ? managed.get(JAVA_LONG, Struct.FLAGS) : 0;
  }

  Tensor toTensor(@Nullable Relay relay) {
    DType dtype = dtype();
    int rank = fields.get(JAVA_INT, Struct.RANK);
    require(rank >= 0 && rank <= Shape.MAX_RANK, "has " + rank + " dimensions");
    require(rank == 0 || fields.get(JAVA_LONG, Struct.SHAPE) != 0, "has no shape");
    long[] dims = longs(Struct.SHAPE, rank);
    long[] strides =
        fields.get(JAVA_LONG, Struct.STRIDES) == 0
            ? Struct.compactStrides(dims)
            : longs(Struct.STRIDES, rank);
    if (lanes() == 2) {
      splitPairs(dims, strides);
    }
    Shape shape = Shape.of(dims);
    try (Tensor whole = wrap(relay, dtype, Shape.of(extent(shape, strides)))) {
      Tensor tensor = whole.strided(shape, strides);
      owned = true;
      return tensor;
    }
  }

  /// Counts in FP4 values and not in pairs of them, which lie along the last dimension.
  private static void splitPairs(long[] dims, long[] strides) {
    int last = dims.length - 1;
    require(last >= 0, "has no dimension to hold its pair of FP4 values: reshape it to 1");
    require(
        dims[last] <= 1 || strides[last] == 1,
        "has pairs of FP4 values with gaps along its last dimension: make it contiguous");
    dims[last] = doubled(dims[last]);
    Arrays.setAll(strides, axis -> axis == last ? 1 : doubled(strides[axis]));
  }

  private static long doubled(long pairs) {
    require(pairs == (2 * pairs) / 2, "has a size or stride of " + pairs + ", which overflows");
    return 2 * pairs;
  }

  private int lanes() {
    return Short.toUnsignedInt(fields.get(JAVA_SHORT, Struct.LANES));
  }

  private Tensor wrap(@Nullable Relay relay, DType dtype, Shape flat) {
    long data = fields.get(JAVA_LONG, Struct.DATA);
    require(data != 0 || flat.elements() == 0, "has no data");
    long address = data + fields.get(JAVA_LONG, Struct.BYTE_OFFSET);
    int type = fields.get(JAVA_INT, Struct.DEVICE_TYPE);
    boolean readOnly = (flags & Struct.READ_ONLY) != 0;
    if (type == Struct.CPU || type == Struct.PINNED_HOST) {
      MemorySegment bytes =
          MemorySegment.ofAddress(address).reinterpret(dtype.byteSize(flat.elements()));
      MemorySegment usable = readOnly ? bytes.asReadOnly() : bytes;
      return Tensor.wrap(usable, dtype, flat, new ForeignMemory(usable, this::delete));
    }
    require(type == Struct.CUDA, "is on a device of type " + type + ", not on the host or CUDA");
    require(
        !readOnly,
        "is read-only, which a tensor on a GPU cannot be: copy it, or if nothing will write to it,"
            + " give its address to Relay.wrap");
    Device device = Device.cuda(fields.get(JAVA_INT, Struct.DEVICE_ID));
    if (relay == null || !relay.device().equals(device)) {
      throw refusal("is on " + device + ", so it needs a relay whose device that is");
    }
    return relay.wrap(address, dtype, flat, this::delete);
  }

  private DType dtype() {
    int code = Byte.toUnsignedInt(fields.get(JAVA_BYTE, Struct.TYPE_CODE));
    int bits = Byte.toUnsignedInt(fields.get(JAVA_BYTE, Struct.BITS));
    int lanes = lanes();
    require(bits >= Byte.SIZE || (flags & Struct.SUBBYTE_PADDED) == 0, "pads its elements");
    return Stream.of(DType.values())
        .filter(dtype -> Struct.typeCode(dtype) == code && dtype.bits() == bits)
        .filter(dtype -> lanes == 1 || (lanes == 2 && dtype == DType.FLOAT4_E2M1))
        .findFirst()
        .orElseThrow(() ->
            refusal(
                "has no known dtype: code " + code + ", " + bits + " bits, " + lanes + " lanes"));
  }

  /// The elements from the first to the furthest.
  private static long extent(Shape shape, long[] strides) {
    long extent = Math.min(1, shape.elements());
    for (int axis = 0; axis < strides.length && extent > 0; axis++) {
      long steps = shape.dim(axis) - 1;
      require(
          steps == 0 || (strides[axis] >= 0 && strides[axis] <= (Long.MAX_VALUE - extent) / steps),
          "has strides " + Arrays.toString(strides) + ", which run backwards or overflow");
      extent += steps * strides[axis];
    }
    return extent;
  }

  private long[] longs(long field, int count) {
    return fields.get(ADDRESS, field).reinterpret((long) count * Long.BYTES).toArray(JAVA_LONG);
  }

  private void delete() {
    if (owned && managed.get(JAVA_LONG, struct.deleter()) != 0) {
      try {
        DELETE.invokeExact(managed.get(ADDRESS, struct.deleter()), managed.address());
      } catch (Throwable e) {
        throw new IllegalStateException("a DLPack deleter failed", e);
      }
    }
  }

  private static void require(boolean condition, String problem) {
    if (!condition) {
      throw refusal(problem);
    }
  }

  private static IllegalArgumentException refusal(String problem) {
    return new IllegalArgumentException("the DLPack tensor " + problem);
  }
}
