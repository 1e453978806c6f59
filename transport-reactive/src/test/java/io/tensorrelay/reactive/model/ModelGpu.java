package io.tensorrelay.reactive.model;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.groups.symmetric.ModelSignaller;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

/// A strict model of a GPU, for testing the engine's logic. Its memory is the host's.
///
/// Copies happen late, when `progress` allows. Whatever would be undefined on a real device, such
/// as touching freed memory, is recorded as a violation.
public final class ModelGpu implements Backend, Accelerator, MappingTransport {
  public static final String MAPPED = "model-ipc";
  public static final String PAIRED = "model-nccl";

  @SuppressWarnings("restricted")
  static final MemorySegment MEMORY = MemorySegment.NULL.reinterpret(Long.MAX_VALUE);

  final BooleanSupplier progress;
  final List<String> violations = new CopyOnWriteArrayList<>();
  final Set<Thread> fenceClosers = ConcurrentHashMap.newKeySet();
  private final ModelNccl nccl = new ModelNccl(this);
  private final TreeMap<Long, MemorySegment> live = new TreeMap<>();
  private final Map<Long, Integer> mappings = new HashMap<>();
  private final Set<Long> firedEvents = ConcurrentHashMap.newKeySet();
  // Never given back, so that a late access is a violation and not a crash.
  private final List<MemorySegment> everAllocated = new ArrayList<>();
  private volatile long capacity = Long.MAX_VALUE;
  private Error allocationError;
  private volatile boolean mappable = true;
  private final AtomicInteger attempts = new AtomicInteger();
  private final AtomicInteger callers = new AtomicInteger();

  /// Unless a test says, a free seems to be running now and then.
  private BooleanSupplier freeing = () -> attempts.incrementAndGet() % 3 == 0;

  public ModelGpu(BooleanSupplier progress) {
    this.progress = progress;
  }

  public ModelNccl nccl() {
    return nccl;
  }

  public List<String> violations() {
    return violations;
  }

  public synchronized long allocatedBytes() {
    return live.values().stream().mapToLong(MemorySegment::byteSize).sum();
  }

  public void limitTo(long bytes) {
    capacity = bytes;
  }

  public synchronized void failNextAllocation(Error error) {
    allocationError = error;
  }

  public void refuseMappings() {
    mappable = false;
  }

  public void fire(long event) {
    firedEvents.add(event);
  }

  @Override
  public List<String> transports() {
    return List.of(MAPPED, PAIRED);
  }

  @Override
  public List<String> collectives() {
    return List.of(ModelCollectives.NAME);
  }

  @Override
  public CollectiveLibrary collectives(String name, Map<String, String> options) {
    return new ModelCollectives(options);
  }

  @Override
  public Signaller newSignaller() {
    return new ModelSignaller(MEMORY);
  }

  @Override
  public int deviceCount(Map<String, String> options) {
    return 1;
  }

  @Override
  public Accelerator open(int index, Map<String, String> options) {
    return this;
  }

  @Override
  public synchronized Mapping open(byte[] handle, long bytes) {
    long address = ByteBuffer.wrap(handle).getLong();
    if (!mappable || !live.containsKey(address) || bytes > live.get(address).byteSize()) {
      throw new NativeFailureException("the model cannot map this handle");
    }
    mappings.merge(address, 1, Integer::sum);
    return new Mapping() {
      @Override
      public long address() {
        return address;
      }

      @Override
      public void close() {
        synchronized (ModelGpu.this) {
          mappings.merge(address, -1, Integer::sum);
        }
      }
    };
  }

  @Override
  public Device device() {
    return Device.cuda(0);
  }

  @Override
  public synchronized long allocate(long bytes) {
    Error error = allocationError;
    if (error != null) {
      allocationError = null;
      throw error;
    }
    if (bytes > capacity - allocatedBytes()) {
      return 0;
    }
    MemorySegment memory = Arena.ofAuto().allocate(bytes, 256);
    live.put(memory.address(), memory);
    everAllocated.add(memory);
    return memory.address();
  }

  @Override
  public synchronized void free(long address) {
    if (live.remove(address) == null || mappings.getOrDefault(address, 0) > 0) {
      violations.add("freed memory that was free or still mapped");
    }
  }

  @Override
  public synchronized void checkRange(long address, long bytes) {
    Map.Entry<Long, MemorySegment> owner = live.floorEntry(address);
    if (owner == null || address + bytes > owner.getKey() + owner.getValue().byteSize()) {
      throw new IllegalArgumentException("not device memory");
    }
  }

  @Override
  public void pin(long hostAddress, long bytes) {}

  @Override
  public void unpin(long hostAddress) {}

  public void setFreeing(boolean running) {
    freeing = () -> running;
  }

  /// How many keep frees out.
  public int callers() {
    return callers.get();
  }

  @Override
  public boolean tryBeginCalls() {
    return !freeing.getAsBoolean() && callers.incrementAndGet() > 0;
  }

  @Override
  public void endCalls() {
    callers.decrementAndGet();
  }

  @Override
  public DeviceTransport transport(String name, Map<String, String> options) {
    return name.equals(MAPPED) ? this : nccl;
  }

  @Override
  public byte[] export(long address, long bytes) {
    return ByteBuffer.allocate(Long.BYTES).putLong(address).array();
  }

  @Override
  public void write(long address, MemorySegment source) {
    MemorySegment.copy(source, 0, MEMORY, address, source.byteSize());
  }

  @Override
  public void read(long address, MemorySegment destination) {
    MemorySegment.copy(MEMORY, address, destination, 0, destination.byteSize());
  }

  @Override
  public Fence fence(DeviceOrder order) {
    return new Fence() {
      private boolean done;
      private boolean closed;

      @Override
      public synchronized boolean isDone() {
        if (!closed) {
          done =
              !(order instanceof DeviceOrder.CudaEvent(long event)) || firedEvents.contains(event);
        }
        return done;
      }

      @Override
      public synchronized void close() {
        closed = true;
        fenceClosers.add(Thread.currentThread());
      }
    };
  }

  @Override
  public CopyQueue newCopyQueue() {
    return new CopyQueue() {
      private final List<Runnable> open = new ArrayList<>();
      private final ArrayDeque<List<Runnable>> submitted = new ArrayDeque<>();
      private long finished;

      @Override
      public void copy(long destination, long source, long bytes) {
        open.add(() -> move(destination, source, bytes));
      }

      @Override
      public long submit() {
        submitted.add(List.copyOf(open));
        open.clear();
        return finished + submitted.size();
      }

      @Override
      public long finished() {
        if (!submitted.isEmpty() && progress.getAsBoolean()) {
          submitted.remove().forEach(Runnable::run);
          finished++;
        }
        return finished;
      }

      @Override
      public void close() {}
    };
  }

  synchronized void move(long destination, long source, long bytes) {
    for (MemorySegment memory : everAllocated) {
      for (long address : new long[] {destination, source}) {
        if (address >= memory.address()
            && address < memory.address() + memory.byteSize()
            && !live.containsKey(memory.address())) {
          violations.add("the device touched freed memory");
        }
      }
    }
    MemorySegment.copy(MEMORY, source, MEMORY, destination, bytes);
  }
}
