package io.tensorrelay.nccl.cuda;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Capabilities;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.nccl.ffi.Driver.Attribute;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import java.util.function.Supplier;

/// One GPU's memory, streams and fences. There is one for each GPU in a process. Thread-safe.
public final class Gpu implements Accelerator {
  /// What is built on a GPU, in packages that this one does not know.
  public interface Transports {
    DeviceTransport transport(String name, Map<String, String> options);

    Optional<CollectiveLibrary> collectives(String name, Map<String, String> options);

    Optional<SymmetricHeap> symmetric(String name, Map<String, String> options);
  }

  /// The driver packs smaller allocations into one page, all of which an IPC handle would expose.
  private static final long PAGE_BYTES = 2 << 20;

  private static final int DEVICE_MEMORY = 2;
  private static final long UPLOAD_RING_BYTES = 4 * RunCopier.INDEX_BYTES;

  private final Driver driver;
  private final Device device;
  private final Capabilities capabilities;
  private final PrimaryContext context;
  private final TicketSlots slots;
  private final HostCopier copier;
  private final CallerFences fences;
  private final Kernels kernels;
  private final Transports transports;
  private final Gate gate = new Gate(System::nanoTime);

  /// Kept for the next copy queue, because freeing pinned memory waits for the whole GPU.
  private final Queue<MemorySegment> spareRings = new ConcurrentLinkedQueue<>();

  public Gpu(Driver driver, int ordinal, Function<Gpu, Transports> newTransports) {
    this.driver = driver;
    this.device = Device.cuda(ordinal);
    this.capabilities = Capabilities.of(driver, ordinal);
    capabilities.require(ordinal);
    this.context = new PrimaryContext(driver, ordinal);
    this.slots = new TicketSlots(driver, TicketSlots.APART_BYTES);
    this.copier = new HostCopier(driver, context);
    this.fences = new CallerFences(driver, context, gate, System::nanoTime);
    this.kernels = context.call(() -> Kernels.load(driver));
    this.transports = newTransports.apply(this);
  }

  @Override
  public DeviceTransport transport(String name, Map<String, String> options) {
    return transports.transport(name, options);
  }

  @Override
  public <T> T callLibrary(Supplier<T> calls) {
    return context.call(calls);
  }

  @Override
  public CollectiveLibrary collectives(String name, Map<String, String> options) {
    return transports
        .collectives(name, options)
        .orElseGet(() -> Accelerator.super.collectives(name, options));
  }

  @Override
  public Optional<SymmetricHeap> symmetric(String name, Map<String, String> options) {
    return transports.symmetric(name, options);
  }

  public Driver driver() {
    return driver;
  }

  @Override
  public Device device() {
    return device;
  }

  public Capabilities capabilities() {
    return capabilities;
  }

  public PrimaryContext context() {
    return context;
  }

  public Gate gate() {
    return gate;
  }

  /// The address of a new [Allocation], or 0 if there is no room.
  @Override
  public long allocate(long bytes) {
    if (bytes < 0) {
      throw new IllegalArgumentException("cannot allocate " + bytes + " bytes");
    }
    if (bytes > Long.MAX_VALUE - PAGE_BYTES) {
      return 0;
    }
    long rounded = Math.max(1, Math.ceilDiv(bytes, PAGE_BYTES)) * PAGE_BYTES;
    long address = context.call(() -> driver.allocate(rounded));
    if (address != 0) {
      Allocation.register(address, bytes, () -> whenIdle(() -> driver.free(address)));
    }
    return address;
  }

  /// Frees an allocation, once no kernel on this GPU waits for a peer.
  @Override
  public void free(long address) {
    Allocation.disown(address);
  }

  @Override
  public void pin(long hostAddress, long bytes) {
    context.run(() -> driver.pin(hostAddress, bytes));
  }

  @Override
  public void unpin(long hostAddress) {
    whenIdle(() -> driver.unpin(hostAddress));
  }

  /// Runs driver calls that wait for the whole GPU. See [Gate].
  public void whenIdle(Runnable calls) {
    fences.awaitPassed();
    gate.whenIdle(() -> context.run(calls));
  }

  @Override
  public boolean tryBeginCalls() {
    return gate.tryBeginCalls();
  }

  @Override
  public void endCalls() {
    gate.endCalls();
  }

  /// Throws an [IllegalArgumentException] unless the range lies in one allocation on this GPU.
  @Override
  public void checkRange(long address, long bytes) {
    String fault = bytes == 0 ? "" : context.call(() -> faultOf(address, bytes));
    if (!fault.isEmpty()) {
      throw new IllegalArgumentException(
          bytes
              + " bytes at 0x"
              + Long.toHexString(address)
              + " are not memory of "
              + device
              + ": "
              + fault);
    }
  }

  private String faultOf(long address, long bytes) {
    if (!isDeviceAddress(address)) {
      return "that is not a device address";
    }
    long ordinal = driver.attribute(Attribute.DEVICE_ORDINAL, address);
    if (ordinal != device.index()) {
      return "the address is on cuda:" + ordinal;
    }
    long room =
        driver.attribute(Attribute.RANGE_START, address)
            + driver.attribute(Attribute.RANGE_SIZE, address)
            - address;
    if (bytes < 0 || bytes > room) {
      return "its allocation ends after " + room + " bytes";
    }
    // A reserved range of virtual memory may be mapped only in part.
    return isDeviceAddress(address + bytes - 1) ? "" : "the end is not mapped";
  }

  /// Needs a current context.
  public boolean isDeviceAddress(long address) {
    return driver.attribute(Attribute.MEMORY_TYPE, address) == DEVICE_MEMORY;
  }

  @Override
  public Signaller newSignaller() {
    StreamSignaller signaller =
        context.call(() -> new StreamSignaller(driver, context, slots, kernels, gate));
    gate.add(signaller);
    return signaller;
  }

  public TicketStream newStream() {
    return context.call(() -> new TicketStream(driver, context, slots, false));
  }

  @Override
  public CopyQueue newCopyQueue() {
    return newQueue(false);
  }

  @Override
  public CopyQueue newUrgentCopyQueue() {
    return newQueue(true);
  }

  private CopyQueue newQueue(boolean urgent) {
    return context.call(() -> {
      MemorySegment pinned =
          Objects.requireNonNullElseGet(
              spareRings.poll(), () -> driver.allocatePinned(UPLOAD_RING_BYTES));
      UploadRing uploads =
          new UploadRing(pinned, Arena.ofAuto().allocate(RunCopier.INDEX_BYTES, Integer.BYTES));
      TicketStream stream = new TicketStream(driver, context, slots, urgent);
      try {
        return new StreamCopyQueue(
            this,
            stream,
            new RunCopier(driver, kernels, stream, uploads),
            () -> spareRings.add(pinned));
      } catch (NativeFailureException e) {
        stream.close();
        spareRings.add(pinned);
        throw e;
      }
    });
  }

  public CopyBatch newBatch(TicketStream stream) {
    return new CopyBatch(driver, kernels, stream.handle());
  }

  @Override
  public void write(long address, MemorySegment source) {
    copier.write(address, source);
  }

  @Override
  public void read(long address, MemorySegment destination) {
    copier.read(address, destination);
  }

  @Override
  public Fence fence(DeviceOrder order) {
    return fences.capture(order);
  }

  @Override
  public void checkStream(long stream) {
    if (stream == DeviceOrder.CudaStream.PER_THREAD) {
      throw CallerStreams.perThread("this operation is queued by a thread of the library's");
    }
    context.run(() -> CallerStreams.checkNotCapturing(driver, stream));
  }
}
