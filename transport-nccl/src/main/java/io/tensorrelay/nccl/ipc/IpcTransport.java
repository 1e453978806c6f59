package io.tensorrelay.nccl.ipc;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Allocation;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.spi.MappingTransport;
import java.util.concurrent.atomic.AtomicBoolean;

/// The `cuda-ipc` transport. The driver counts repeated opens of one handle. Thread-safe.
public final class IpcTransport implements MappingTransport {
  private final Gpu gpu;
  private final Driver driver;

  public IpcTransport(Gpu gpu) {
    this.gpu = gpu;
    this.driver = gpu.driver();
  }

  @Override
  public byte[] export(long address, long bytes) {
    Allocation allocation = Allocation.at(address);
    if (allocation == null || bytes > allocation.byteSize()) {
      throw new IllegalArgumentException(
          "no allocation of " + bytes + " bytes starts at 0x" + Long.toHexString(address));
    }
    return IpcHandle.encode(
        address, allocation.id(), gpu.context().call(() -> driver.exportMemory(address)));
  }

  @Override
  public Mapping open(byte[] encoded, long bytes) {
    IpcHandle handle = new IpcHandle(encoded);
    View view = handle.isFromThisProcess() ? share(handle) : map(handle);
    if (bytes < 0 || bytes > view.byteSize) {
      view.close();
      throw new NativeFailureException(
          "a cuda-ipc handle covers "
              + view.byteSize
              + " bytes, not the "
              + bytes
              + " that its sender claims");
    }
    return view;
  }

  private View share(IpcHandle handle) {
    Allocation allocation = Allocation.at(handle.address());
    if (allocation == null || allocation.id() != handle.allocationId() || !allocation.tryRetain()) {
      throw new NativeFailureException("the memory behind a cuda-ipc handle has been freed");
    }
    try {
      gpu.checkRange(allocation.address(), 1);
    } catch (IllegalArgumentException e) {
      // Only opening a handle enables peer access, without which a kernel would fault on it.
      allocation.release();
      throw new NativeFailureException("cuda-ipc cannot join two GPUs within one process");
    }
    return new View(allocation.address(), allocation.byteSize(), allocation::release);
  }

  private View map(IpcHandle handle) {
    return gpu.context()
        .call(() -> {
          long address = driver.mapMemory(handle.driverHandle());
          return new View(
              address,
              driver.bytesFrom(address),
              () -> gpu.whenIdle(() -> driver.unmapMemory(address)));
        });
  }

  private static final class View implements Mapping {
    private final AtomicBoolean closed = new AtomicBoolean();
    private final long address;
    private final long byteSize;
    private final Runnable unmap;

    View(long address, long byteSize, Runnable unmap) {
      this.address = address;
      this.byteSize = byteSize;
      this.unmap = unmap;
    }

    @Override
    public long address() {
      return address;
    }

    @Override
    public void close() {
      if (closed.compareAndSet(false, true)) {
        unmap.run();
      }
    }
  }
}
