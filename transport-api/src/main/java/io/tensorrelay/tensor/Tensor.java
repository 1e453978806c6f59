package io.tensorrelay.tensor;

import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.ref.Reference;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// A handle on contiguous, row-major memory that is shared and counted.
///
/// Every handle, from [#retain()] and the views too, is closed once by its owner. The memory is
/// freed when the last handle is closed and no transfer still uses it. A handle that is forgotten
/// is reported after a garbage collection, and its memory reclaimed unless its address was taken.
/// Handles may be used from any thread.
public final class Tensor extends ArrayCopies implements AutoCloseable {
  private static final VarHandle ANCHOR = anchorHandle();
  private static final Thread STRANGER = Thread.ofVirtual().unstarted(() -> {});

  private final Storage storage;
  private final long offset;
  private final long byteSize;
  private TensorSpec spec;

  /// Null once closed.
  private volatile @Nullable Object anchor;

  private Tensor(Storage storage, Object anchor, long offset, TensorSpec spec) {
    this.storage = storage;
    this.offset = offset;
    this.byteSize = spec.byteSize();
    this.spec = spec;
    this.anchor = anchor;
  }

  /// Wraps host memory that its owner keeps alive for as long as the tensor is in use.
  public static Tensor wrap(MemorySegment segment, DType dtype, Shape shape) {
    return wrap(segment, dtype, shape, () -> {});
  }

  /// Wraps a native segment of exactly the tensor's size, which other threads can access.
  ///
  /// @param onRelease runs once, on any thread, when the last handle and transfer have let go
  public static Tensor wrap(MemorySegment segment, DType dtype, Shape shape, Runnable onRelease) {
    TensorSpec spec = TensorSpec.of(dtype, shape);
    if (!segment.isNative()) {
      throw new IllegalArgumentException(
          "a heap segment can move, so it cannot be wrapped: allocate a tensor and use copyFrom");
    }
    if (!segment.isAccessibleBy(STRANGER)) {
      throw new IllegalArgumentException(
          "the relay's thread cannot access a confined segment: use Arena.ofShared()");
    }
    checkSize(spec, segment);
    return in(new Region(segment, null), 0, spec, onRelease);
  }

  /// The first handle on part of a region. This is for engines and back ends.
  public static Tensor in(Region region, long offset, TensorSpec spec, Runnable onRelease) {
    Objects.checkFromIndexSize(offset, spec.byteSize(), region.byteSize());
    Object anchor = new Object();
    return new Tensor(new Storage(region, spec, anchor, onRelease), anchor, offset, spec);
  }

  public TensorSpec spec() {
    return spec;
  }

  /// The name that travels with the tensor, or the empty string.
  public String name() {
    return spec.name();
  }

  /// Names this handle and returns it. Other handles keep their names.
  public Tensor named(String name) {
    spec = new TensorSpec(name, spec.dtype(), spec.shape());
    return this;
  }

  @Override
  public DType dtype() {
    return spec.dtype();
  }

  public Shape shape() {
    return spec.shape();
  }

  @Override
  public long byteSize() {
    return byteSize;
  }

  public Device device() {
    return storage.region.device();
  }

  /// The host or device address of the first byte, valid until this handle is closed.
  public long address() {
    takeAddress();
    return storage.region.address() + offset;
  }

  /// The memory of a host tensor, valid until this handle is closed.
  public MemorySegment segment() {
    MemorySegment segment = storage.region.segment().asSlice(offset, byteSize);
    takeAddress();
    return segment;
  }

  private void takeAddress() {
    Object held = checkOpen();
    try {
      storage.markAddressTaken();
    } finally {
      Reference.reachabilityFence(held);
    }
  }

  /// Another handle on the same bytes.
  public Tensor retain() {
    return handle(0, spec);
  }

  /// Another handle on the same bytes, under a shape with as many elements.
  public Tensor reshape(Shape shape) {
    if (shape.elements() != shape().elements()) {
      throw new IllegalArgumentException("cannot reshape " + spec + " to " + shape);
    }
    return handle(0, new TensorSpec(name(), dtype(), shape));
  }

  /// Another handle, on rows `from` (inclusive) to `to` (exclusive) of the first dimension.
  public Tensor slice(long from, long to) {
    long[] dims = shape().toArray();
    if (dims.length == 0 || from < 0 || from > to || to > dims[0]) {
      throw new IllegalArgumentException(spec + " has no rows " + from + " to " + to);
    }
    long skipped = from == 0 ? 0 : shape().elements() / dims[0] * from;
    dims[0] = to - from;
    return handle(dtype().byteSize(skipped), new TensorSpec(name(), dtype(), Shape.of(dims)));
  }

  /// Another handle, without a name, on the bytes from `byteOffset`, which must suit `dtype`'s
  /// alignment.
  public Tensor view(DType dtype, Shape shape, long byteOffset) {
    TensorSpec view = TensorSpec.of(dtype, shape);
    if (byteOffset < 0 || view.byteSize() > byteSize - byteOffset) {
      throw new IllegalArgumentException(
          view + " at byte " + byteOffset + " does not fit in " + spec);
    }
    if ((storage.region.address() + offset + byteOffset) % Math.max(1, dtype.bits() / 8) != 0) {
      throw new IllegalArgumentException("byte " + byteOffset + " is not aligned for " + dtype);
    }
    return handle(byteOffset, view);
  }

  private Tensor handle(long byteOffset, TensorSpec view) {
    Object shared = checkOpen();
    storage.openHandle();
    return new Tensor(storage, shared, offset + byteOffset, view);
  }

  @Override
  public Tensor copyFrom(MemorySegment source) {
    try (Tensor _ = holdForCopy(source)) {
      Region region = storage.region;
      if (!region.device().isGpu()) {
        MemorySegment.copy(source, 0, region.segment(), offset, byteSize);
      } else if (byteSize > 0) {
        region.access().write(region.address() + offset, source);
      }
    }
    return this;
  }

  @Override
  public void copyTo(MemorySegment destination) {
    try (Tensor _ = holdForCopy(destination)) {
      Region region = storage.region;
      if (destination.isReadOnly()) {
        throw new IllegalArgumentException("the destination segment is read-only");
      }
      if (!region.device().isGpu()) {
        MemorySegment.copy(region.segment(), offset, destination, 0, byteSize);
      } else if (byteSize > 0) {
        region.access().read(region.address() + offset, destination);
      }
    }
  }

  /// Runs [#copyFrom(MemorySegment)] on `boundedElastic` and emits this handle there. A copy that
  /// has started runs to its end even if cancelled.
  public Mono<Tensor> copyFromAsync(MemorySegment source) {
    return Mono.fromCallable(() -> copyFrom(source)).subscribeOn(Schedulers.boundedElastic());
  }

  /// Runs [#copyTo(MemorySegment)] in the same way as [#copyFromAsync(MemorySegment)].
  public Mono<Void> copyToAsync(MemorySegment destination) {
    return Mono.<Void>fromRunnable(() -> copyTo(destination))
        .subscribeOn(Schedulers.boundedElastic());
  }

  private Tensor holdForCopy(MemorySegment other) {
    checkSize(spec, other);
    if (device().isGpu() && Schedulers.isInNonBlockingThread()) {
      throw new IllegalStateException(
          "a GPU copy would block "
              + Thread.currentThread().getName()
              + ": use copyFromAsync or copyToAsync, or publishOn(Schedulers.boundedElastic())");
    }
    if (storage.isBeingWritten(offset, byteSize)) {
      throw new IllegalStateException(
          "a transfer is still writing into " + spec + ": wait for released()");
    }
    return retain();
  }

  /// Completes when no transfer, a cancelled one included, and no [#closeAfter(DeviceOrder)] still
  /// holds these bytes. It works on a closed handle too, and signals on the thread that let go.
  public Mono<Void> released() {
    return storage.released(offset, byteSize);
  }

  /// Queues a hold on these bytes for a transfer. This is for engines.
  public Lease lease(boolean write) {
    Object held = checkOpen();
    try {
      storage.region.checkUsable(write);
      return storage.lease(offset, byteSize, write);
    } finally {
      Reference.reachabilityFence(held);
    }
  }

  public boolean isClosed() {
    return anchor == null;
  }

  /// Closes this handle now, but keeps its bytes from reuse until the GPU has passed `order`.
  public void closeAfter(DeviceOrder order) {
    if (isClosed()) {
      return;
    }
    Lease lease = lease(false);
    try {
      FenceWatcher.closeWhenDone(storage.region.access().fence(order), lease);
    } catch (RuntimeException e) {
      lease.close();
      throw e;
    }
    close();
  }

  /// Closes this handle. It never blocks, and is safe to repeat.
  @Override
  public void close() {
    Object held = ANCHOR.getAndSet(this, null);
    if (held != null) {
      try {
        storage.closeHandle();
      } finally {
        Reference.reachabilityFence(held);
      }
    }
  }

  @Override
  public String toString() {
    return spec + " on " + device();
  }

  private Object checkOpen() {
    Object held = anchor;
    if (held == null) {
      throw new IllegalStateException("tensor " + spec + " is closed");
    }
    return held;
  }

  private static void checkSize(TensorSpec spec, MemorySegment segment) {
    if (segment.byteSize() != spec.byteSize()) {
      throw new IllegalArgumentException(
          spec + " takes " + spec.byteSize() + " bytes, not " + segment.byteSize());
    }
  }

  private static VarHandle anchorHandle() {
    try {
      return MethodHandles.lookup().findVarHandle(Tensor.class, "anchor", Object.class);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("Tensor.anchor", e);
    }
  }
}
