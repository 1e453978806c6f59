package io.tensorrelay.nccl.provider;

import io.tensorrelay.nccl.comm.NcclLibrary;
import io.tensorrelay.nccl.comm.NcclTransport;
import io.tensorrelay.nccl.comm.WindowHeap;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.nccl.ffi.Nvshmem;
import io.tensorrelay.nccl.ipc.IpcTransport;
import io.tensorrelay.nccl.nvshmem.NvshmemHeap;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/// A GPU together with its transports.
final class CudaAccelerator implements Accelerator {
  static final String IPC = "cuda-ipc";
  static final String NCCL = "nccl";
  private static final String NVSHMEM = "nvshmem";

  private final Gpu gpu;
  private final IpcTransport ipc;
  private @Nullable NcclTransport nccl;

  CudaAccelerator(Gpu gpu) {
    this.gpu = gpu;
    this.ipc = new IpcTransport(gpu);
  }

  @Override
  public Device device() {
    return gpu.device();
  }

  @Override
  public long allocate(long bytes) {
    return gpu.allocate(bytes);
  }

  @Override
  public void free(long address) {
    gpu.free(address);
  }

  @Override
  public void checkRange(long address, long bytes) {
    gpu.checkRange(address, bytes);
  }

  @Override
  public void pin(long hostAddress, long bytes) {
    gpu.context().run(() -> gpu.driver().pin(hostAddress, bytes));
  }

  @Override
  public void unpin(long hostAddress) {
    gpu.whenIdle(() -> gpu.driver().unpin(hostAddress));
  }

  @Override
  public CopyQueue newCopyQueue() {
    return gpu.newCopyQueue(false);
  }

  @Override
  public CopyQueue newUrgentCopyQueue() {
    return gpu.newCopyQueue(true);
  }

  @Override
  public void write(long address, MemorySegment source) {
    gpu.write(address, source);
  }

  @Override
  public void read(long address, MemorySegment destination) {
    gpu.read(address, destination);
  }

  @Override
  public Fence fence(DeviceOrder order) {
    return gpu.fence(order);
  }

  @Override
  public DeviceTransport transport(String name, Map<String, String> options) {
    return switch (name) {
      case IPC -> ipc;
      case NCCL -> nccl(Nccl.load(options));
      default ->
          throw new IllegalArgumentException(
              "CUDA has no transport '" + name + "': use " + IPC + " or " + NCCL);
    };
  }

  @Override
  public CollectiveLibrary collectives(String name, Map<String, String> options) {
    return name.equals(NCCL)
        ? new NcclLibrary(Nccl.load(options), gpu, options)
        : Accelerator.super.collectives(name, options);
  }

  @Override
  public Optional<SymmetricHeap> symmetric(String name, Map<String, String> options) {
    return switch (name) {
      case IPC -> Optional.empty();
      case NCCL -> Optional.of(new WindowHeap(Nccl.load(options), gpu));
      case NVSHMEM -> Optional.of(new NvshmemHeap(Nvshmem.load(options), gpu));
      default ->
          throw new IllegalArgumentException(
              "unknown provider '" + name + "': choose from " + List.of("shm", IPC, NCCL, NVSHMEM));
    };
  }

  @Override
  public Signaller newSignaller() {
    return gpu.newSignaller();
  }

  private synchronized NcclTransport nccl(Nccl library) {
    if (nccl == null) {
      nccl = new NcclTransport(library, gpu);
    }
    return nccl;
  }
}
