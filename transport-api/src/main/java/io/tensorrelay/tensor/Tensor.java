package io.tensorrelay.tensor;

import io.tensorrelay.internal.Anchor;
import io.tensorrelay.internal.Collected;
import io.tensorrelay.internal.FenceWatcher;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Storage;
import io.tensorrelay.internal.Tensors;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.ref.Reference;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// A handle on memory that is shared and counted. It is contiguous and row-major, unless it comes
/// from [#strided] or a [PagePool]; such a handle can be sent, fetched into, copied and retained.
///
/// Every handle, from [#retain()] and the views too, is closed once by its owner. The memory is
/// freed when the last handle is closed and no transfer still uses it. A handle that is forgotten
/// is reported after a garbage collection, and its memory reclaimed unless [#address()] was called.
/// Handles may be used from any thread.
///
/// A *plain* tensor, from [#of(long[])], [#zeros] or a service's plain methods, is the garbage
/// collector's. Closing it, or a view of it, does nothing.
///
/// Copies and transfers reach the bytes in the order in which they were called or subscribed to.
public final class Tensor extends ArrayCopies implements AutoCloseable {
  private static final VarHandle ANCHOR = anchorHandle();
  private static final Thread STRANGER = Thread.ofVirtual().unstarted(() -> {});

  static {
    Tensors.open(
        Tensor::in, Tensor::lease, tensor -> tensor.storage, Tensor::discard, Tensor::alias);
  }

  private final Storage storage;
  private final Span span;
  private TensorSpec spec;

  /// The object that holds the fields below: this one, unless it came from [#named].
  private final Tensor handle;

  /// Null once closed.
  private volatile @Nullable Anchor anchor;

  /// How often a copy has emitted this handle, and no discard hook has been shown it yet.
  private int emitted;

  private Tensor(Storage storage, Anchor anchor, Span span, TensorSpec spec) {
    this.storage = storage;
    this.span = span;
    this.spec = spec;
    this.handle = this;
    this.anchor = anchor;
  }

  private Tensor(Tensor same) {
    this.storage = same.storage;
    this.span = same.span;
    this.spec = same.spec;
    this.handle = same.handle;
  }

  /// A plain host tensor of zeros.
  public static Tensor zeros(DType dtype, Shape shape) {
    TensorSpec spec = TensorSpec.of(dtype, shape);
    return in(Collected.allocate(spec.byteSize(), null), spec, Collected.BY_COLLECTOR);
  }

  /// A plain copy, of uint8 in one dimension.
  public static Tensor of(byte[] values) {
    return zeros(DType.UINT8, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of bool in one dimension.
  public static Tensor of(boolean[] values) {
    return zeros(DType.BOOL, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of int16 in one dimension.
  public static Tensor of(short[] values) {
    return zeros(DType.INT16, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of int32 in one dimension.
  public static Tensor of(int[] values) {
    return zeros(DType.INT32, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of int64 in one dimension.
  public static Tensor of(long[] values) {
    return zeros(DType.INT64, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of float32 in one dimension.
  public static Tensor of(float[] values) {
    return zeros(DType.FLOAT32, Shape.of(values.length)).copyFrom(values);
  }

  /// A plain copy, of float64 in one dimension.
  public static Tensor of(double[] values) {
    return zeros(DType.FLOAT64, Shape.of(values.length)).copyFrom(values);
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
    return in(new Span(new Region(segment, null), 0, spec.byteSize()), spec, onRelease);
  }

  private static Tensor in(Span span, TensorSpec spec, Runnable onRelease) {
    Objects.checkFromIndexSize(span.offset(), span.bytes(), span.region().byteSize());
    Anchor anchor = new Anchor();
    return new Tensor(
        new Storage(spec, span.region().device(), anchor, onRelease), anchor, span, spec);
  }

  public TensorSpec spec() {
    return spec;
  }

  /// The name that travels with the tensor, or the empty string.
  public String name() {
    return spec.name();
  }

  /// Names this handle, and returns it as an equal object that keeps the name even if this one is
  /// named again. Closing either closes both. Other handles keep their names.
  public Tensor named(String name) {
    spec = new TensorSpec(name, spec.dtype(), spec.shape());
    return new Tensor(this);
  }

  private Tensor alias(String name) {
    Tensor alias = new Tensor(this);
    alias.spec = new TensorSpec(name, dtype(), shape());
    return alias;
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
    return span.bytes();
  }

  public Device device() {
    return span.region().device();
  }

  /// The host or device address of the first byte, valid until this handle is closed. Nothing
  /// checks that, so from now on only closing frees the memory.
  public long address() {
    Anchor held = checkOpen();
    try {
      storage.markAddressTaken();
    } finally {
      Reference.reachabilityFence(held);
    }
    return whole().address();
  }

  /// The memory of a host tensor, valid until this handle is closed. After that it shows the same
  /// bytes or throws, and never those of another tensor. Wrapped memory keeps its owner's lifetime.
  ///
  /// That check makes reusing the memory cost tens of microseconds for each MiB, or for each larger
  /// tensor. [#read] and [#write] are as safe, and cost next to nothing.
  public MemorySegment segment() {
    MemorySegment plain = whole().segment();
    Anchor held = checkOpen();
    try {
      return storage.view(held, plain);
    } finally {
      Reference.reachabilityFence(held);
    }
  }

  /// Gives `reader` the memory of a host tensor, read-only, for this call and this thread alone. It
  /// holds the bytes as [#copyTo(MemorySegment)] does.
  public <R extends @Nullable Object> R read(Function<? super MemorySegment, ? extends R> reader) {
    MemorySegment plain = whole().segment();
    try (Lease _ = granted(lease(false), false);
        Arena call = Arena.ofConfined()) {
      return reader.apply(storage.confine(plain, call).asReadOnly());
    }
  }

  /// Gives `writer` the memory of a host tensor, for this call and this thread alone, and returns
  /// this handle. It holds the bytes as [#copyFrom(MemorySegment)] does.
  public Tensor write(Consumer<? super MemorySegment> writer) {
    MemorySegment plain = whole().segment();
    try (Lease _ = granted(lease(true), true);
        Arena call = Arena.ofConfined()) {
      writer.accept(storage.confine(plain, call));
    }
    return this;
  }

  /// Another handle on the same bytes.
  public Tensor retain() {
    return handle(span, spec);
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
    if (byteOffset < 0 || view.byteSize() > byteSize() - byteOffset) {
      throw new IllegalArgumentException(
          view + " at byte " + byteOffset + " does not fit in " + spec);
    }
    if ((whole().address() + byteOffset) % Math.max(1, dtype.bits() / 8) != 0) {
      throw new IllegalArgumentException("byte " + byteOffset + " is not aligned for " + dtype);
    }
    return handle(byteOffset, view);
  }

  /// Another handle, without a name, whose element `[i, j, ...]` is element `i * strides[0] + j *
  /// strides[1] + ...` of this one. No two may be the same.
  ///
  /// It travels in row-major order, and is quick if its last dimension is contiguous and long.
  public Tensor strided(Shape shape, long... strides) {
    return scattered(shape, Strides.layout(dtype(), shape, strides, shape().elements()));
  }

  Tensor scattered(Shape shape, @Nullable Layout layout) {
    TensorSpec view = TensorSpec.of(dtype(), shape);
    return handle(new Span(span.region(), whole().offset(), view.byteSize(), layout, 0), view);
  }

  private Tensor handle(long byteOffset, TensorSpec view) {
    return handle(whole().slice(byteOffset, view.byteSize()), view);
  }

  private Tensor handle(Span bytes, TensorSpec view) {
    Anchor shared = checkOpen();
    storage.openHandle();
    return new Tensor(storage, shared, bytes, view);
  }

  private Span whole() {
    if (span.isScattered()) {
      throw new IllegalStateException(
          spec + " is not contiguous: use the tensor that it was made from");
    }
    return span;
  }

  @Override
  public Tensor copyFrom(MemorySegment source) {
    try (Lease _ = leaseNow(source, true)) {
      store(source);
    }
    return this;
  }

  @Override
  public void copyTo(MemorySegment destination) {
    try (Lease _ = leaseNow(destination, false)) {
      load(destination);
    }
  }

  /// On subscription, queues behind the transfers and copies that use these bytes, and ahead of
  /// later ones. It then runs [#copyFrom(MemorySegment)] on `boundedElastic` and emits this handle
  /// there, which stays the caller's to close, even if `then` or `when` discards it. A copy that
  /// has started runs to its end even if cancelled, and [#released()] waits for it: keep the
  /// segment alive until then.
  public Mono<Tensor> copyFromAsync(MemorySegment source) {
    return AsyncCopy.of(() -> leaseForCopy(source, true), () -> store(source))
        .then(Mono.fromSupplier(this::emit))
        .doFinally(_ -> endEmission());
  }

  /// Runs [#copyTo(MemorySegment)] in the same way as [#copyFromAsync(MemorySegment)].
  public Mono<Void> copyToAsync(MemorySegment destination) {
    return AsyncCopy.of(() -> leaseForCopy(destination, false), () -> load(destination));
  }

  private void store(MemorySegment source) {
    span.forEachPiece(
        new Span(new Region(source, null), 0, byteSize()),
        (to, from, bytes) -> span.region().write(to, source.asSlice(from, bytes)));
  }

  private void load(MemorySegment destination) {
    new Span(new Region(destination, null), 0, byteSize())
        .forEachPiece(
            span, (to, from, bytes) -> span.region().read(from, destination.asSlice(to, bytes)));
  }

  private Lease leaseForCopy(MemorySegment other, boolean write) {
    checkSize(spec, other);
    if (!write && other.isReadOnly()) {
      throw new IllegalArgumentException("the destination segment is read-only");
    }
    return lease(write);
  }

  /// A copy on the caller's thread cannot wait: what it waits for may need that thread.
  private Lease leaseNow(MemorySegment other, boolean write) {
    if (device().isGpu() && Schedulers.isInNonBlockingThread()) {
      throw new IllegalStateException(
          "a GPU copy would block "
              + Thread.currentThread().getName()
              + ": use copyFromAsync or copyToAsync, or Discards.publishOn(Schedulers.boundedElastic())");
    }
    return granted(leaseForCopy(other, write), write);
  }

  private Lease granted(Lease lease, boolean write) {
    if (!lease.isGranted()) {
      lease.close();
      throw new IllegalStateException(
          (write
                  ? "a transfer is still writing into or reading "
                  : "a transfer is still writing into ")
              + spec
              + ": wait for released(), or use "
              + (write ? "copyFromAsync" : "copyToAsync"));
    }
    return lease;
  }

  private Tensor emit() {
    synchronized (storage) {
      handle.emitted++;
    }
    return this;
  }

  private void endEmission() {
    synchronized (storage) {
      handle.emitted = 0;
    }
  }

  private void discard() {
    synchronized (storage) {
      if (handle.emitted > 0) {
        handle.emitted--;
        return;
      }
    }
    close();
  }

  /// Completes when no transfer, a cancelled one included, and no [#closeAfter(DeviceOrder)] still
  /// holds these bytes. It works on a closed handle too, and signals on the thread that let go. If
  /// nothing holds them on subscription, it completes at once. Cancelling ends only the wait. It
  /// fails if the GPU can no longer say whether it has passed a `closeAfter`.
  public Mono<Void> released() {
    return storage.released(span);
  }

  private Lease lease(boolean write) {
    Anchor held = checkOpen();
    try {
      span.region().checkUsable(write);
      return storage.lease(span, write);
    } finally {
      Reference.reachabilityFence(held);
    }
  }

  public boolean isClosed() {
    return handle.anchor == null;
  }

  /// Closes this handle now, but keeps its bytes from reuse until the GPU has passed `order`.
  public void closeAfter(DeviceOrder order) {
    if (isClosed() || storage.isRevoked()) {
      close();
      return;
    }
    Lease lease = lease(false);
    Fence fence;
    try {
      fence = span.region().access().fence(order);
    } catch (RuntimeException e) {
      lease.close();
      throw e;
    }
    close();
    FenceWatcher.closeWhenDone(fence, lease);
  }

  /// Closes this handle. It never blocks, and is safe to repeat.
  @Override
  public void close() {
    Object held = storage.isCollected() ? null : ANCHOR.getAndSet(handle, null);
    if (held != null) {
      try {
        storage.closeHandle();
      } finally {
        Reference.reachabilityFence(held);
      }
    }
  }

  /// Whether the two are one handle, under whatever names.
  @Override
  @SuppressWarnings("ReferenceEquality") // This is what defines equality.
  public boolean equals(@Nullable Object other) {
    return other instanceof Tensor tensor && tensor.handle == handle;
  }

  @Override
  public int hashCode() {
    return System.identityHashCode(handle);
  }

  @Override
  public String toString() {
    return spec + " on " + device();
  }

  /// Its description and its first few values, for a log. It never blocks or throws, and so leaves
  /// out values that are on a GPU, scattered, closed or being written.
  public String preview() {
    return Preview.of(this);
  }

  private Anchor checkOpen() {
    Anchor held = handle.anchor;
    if (held == null) {
      throw new IllegalStateException("tensor " + spec + " is closed");
    }
    storage.checkNotRevoked();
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
      return MethodHandles.lookup().findVarHandle(Tensor.class, "anchor", Anchor.class);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("Tensor.anchor", e);
    }
  }
}
