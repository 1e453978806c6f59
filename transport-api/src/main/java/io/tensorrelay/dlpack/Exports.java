package io.tensorrelay.dlpack;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.lang.foreign.ValueLayout.JAVA_SHORT;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandles;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The tensors that consumers hold, and the one deleter that they all call.
final class Exports {
  private static final Logger LOG = Loggers.getLogger(DLPack.class);

  /// What DLPack asks of a data pointer.
  private static final long ALIGNMENT = 256;

  private static final Map<Long, Export> HELD = new ConcurrentHashMap<>();
  private static final MemorySegment DELETER = deleter();

  /// `managed` keeps its arena alive, and with that the shape and the strides.
  private record Export(MemorySegment managed, Tensor tensor, @Nullable DeviceOrder lastUse) {}

  private Exports() {}

  static MemorySegment addShared(Struct struct, Tensor tensor) {
    return add(struct, tensor, flags(struct, tensor), null);
  }

  @SuppressWarnings("MustBeClosedChecker") // The copy closes its arena when it is released.
  static MemorySegment addOrCopy(Struct struct, Tensor tensor, @Nullable DeviceOrder lastUse) {
    if (flags(struct, tensor) == 0) {
      return add(struct, tensor, 0, lastUse);
    }
    Arena arena = Arena.ofShared();
    MemorySegment bytes = arena.allocate(tensor.byteSize(), ALIGNMENT);
    try (Tensor copy = Tensor.wrap(bytes, tensor.dtype(), tensor.shape(), arena::close)) {
      tensor.copyTo(bytes);
      return add(struct, copy, Struct.READ_ONLY | Struct.IS_COPIED, null);
    }
  }

  private static long flags(Struct struct, Tensor tensor) {
    boolean readOnly = !tensor.device().isGpu() && tensor.segment().isReadOnly();
    if (readOnly && !struct.versioned()) {
      throw new IllegalArgumentException(
          tensor + " is read-only, which only DLPack.VERSIONED can say");
    }
    return readOnly ? Struct.READ_ONLY : 0;
  }

  private static MemorySegment add(
      Struct struct, Tensor tensor, long flags, @Nullable DeviceOrder lastUse) {
    long address = tensor.address();
    boolean onGpu = tensor.device().isGpu();
    Arena arena = Arena.ofAuto();
    MemorySegment managed = arena.allocate(struct.bytes(), Long.BYTES);
    managed.set(ADDRESS, struct.deleter(), DELETER);
    if (struct.versioned()) {
      managed.set(JAVA_INT, Struct.MAJOR, 1);
      managed.set(JAVA_INT, Struct.MINOR, 1);
      managed.set(JAVA_LONG, Struct.FLAGS, flags);
    }
    long[] dims = tensor.shape().toArray();
    int last = dims.length - 1;
    boolean paired = tensor.dtype() == DType.FLOAT4_E2M1 && last >= 0 && dims[last] % 2 == 0;
    if (paired) {
      dims[last] /= 2;
    }
    MemorySegment fields = managed.asSlice(struct.tensor());
    fields.set(JAVA_LONG, Struct.DATA, tensor.byteSize() == 0 ? 0 : address);
    fields.set(JAVA_INT, Struct.DEVICE_TYPE, onGpu ? Struct.CUDA : Struct.CPU);
    fields.set(JAVA_INT, Struct.DEVICE_ID, onGpu ? tensor.device().index() : 0);
    fields.set(JAVA_INT, Struct.RANK, dims.length);
    fields.set(JAVA_BYTE, Struct.TYPE_CODE, (byte) Struct.typeCode(tensor.dtype()));
    fields.set(JAVA_BYTE, Struct.BITS, (byte) tensor.dtype().bits());
    fields.set(JAVA_SHORT, Struct.LANES, (short) (paired ? 2 : 1));
    fields.set(ADDRESS, Struct.SHAPE, arena.allocateFrom(JAVA_LONG, dims));
    fields.set(ADDRESS, Struct.STRIDES, arena.allocateFrom(JAVA_LONG, Struct.compactStrides(dims)));
    HELD.put(managed.address(), new Export(managed, tensor.retain(), lastUse));
    return managed;
  }

  /// Native code calls this, so an exception would end the JVM.
  @SuppressWarnings("UnusedMethod")
  private static void delete(long managed) {
    Export export = HELD.remove(managed);
    if (export == null) {
      LOG.warn("A consumer deleted a DLPack tensor twice");
      return;
    }
    try (Tensor tensor = export.tensor()) {
      if (export.lastUse() != null) {
        tensor.closeAfter(export.lastUse());
      }
    } catch (Throwable e) {
      LOG.warn("Could not wait for the last use of " + export.tensor(), e);
    }
  }

  @SuppressWarnings("restricted")
  private static MemorySegment deleter() {
    try {
      var delete =
          MethodHandles.lookup().findStatic(Exports.class, "delete", Struct.DELETER.toMethodType());
      return Linker.nativeLinker().upcallStub(delete, Struct.DELETER, Arena.global());
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("Exports.delete", e);
    }
  }
}
