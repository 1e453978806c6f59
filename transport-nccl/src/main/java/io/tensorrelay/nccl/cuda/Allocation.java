package io.tensorrelay.nccl.cuda;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;

/// Device memory from [Gpu#allocate]. It is freed once its owner, and every mapping of it within
/// this process, have let go. Thread-safe.
public final class Allocation {
  private static final AtomicLong IDS = new AtomicLong();

  /// Addresses are unique over all GPUs of a process.
  private static final Map<Long, Allocation> OWNED = new ConcurrentHashMap<>();

  private final long id = IDS.incrementAndGet();
  private final AtomicInteger holders = new AtomicInteger(1);
  private final long address;
  private final long byteSize;
  private final Runnable free;

  private Allocation(long address, long byteSize, Runnable free) {
    this.address = address;
    this.byteSize = byteSize;
    this.free = free;
  }

  static void register(long address, long byteSize, Runnable free) {
    OWNED.put(address, new Allocation(address, byteSize, free));
  }

  /// Gives up the owner's hold.
  static void disown(long address) {
    Allocation allocation = OWNED.remove(address);
    if (allocation == null) {
      throw new IllegalArgumentException("no allocation starts at 0x" + Long.toHexString(address));
    }
    allocation.release();
  }

  /// The allocation that starts here, unless its owner has freed it.
  public static @Nullable Allocation at(long address) {
    return OWNED.get(address);
  }

  /// Never reused, unlike the address.
  public long id() {
    return id;
  }

  public long address() {
    return address;
  }

  public long byteSize() {
    return byteSize;
  }

  /// Adds a hold, unless the memory is gone.
  public boolean tryRetain() {
    return holders.getAndUpdate(count -> count == 0 ? 0 : count + 1) > 0;
  }

  /// Ends a hold. The last one blocks as [Gpu#free] does.
  public void release() {
    if (holders.decrementAndGet() == 0) {
      free.run();
    }
  }
}
