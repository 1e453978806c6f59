package io.tensorrelay.nccl.provider;

import io.tensorrelay.nccl.comm.NcclLibrary;
import io.tensorrelay.nccl.comm.NcclTransport;
import io.tensorrelay.nccl.comm.WindowHeap;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.nccl.ffi.Nvshmem;
import io.tensorrelay.nccl.ipc.IpcTransport;
import io.tensorrelay.nccl.nvshmem.NvshmemHeap;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.SymmetricHeap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/// A GPU together with its transports.
final class CudaAccelerator extends Gpu {
  static final String IPC = "cuda-ipc";
  static final String NCCL = "nccl";
  private static final String NVSHMEM = "nvshmem";

  private final IpcTransport ipc;
  private @Nullable NcclTransport nccl;

  CudaAccelerator(Driver driver, int ordinal) {
    super(driver, ordinal);
    this.ipc = new IpcTransport(this);
  }

  @Override
  public DeviceTransport transport(String name, Map<String, String> options) {
    return switch (name) {
      case IPC -> ipc;
      case NCCL -> {
        NcclTransport.checkLaunchesReturn(System.getenv());
        yield nccl(Nccl.load(options));
      }
      default ->
          throw new IllegalArgumentException(
              "CUDA has no transport '" + name + "': use " + IPC + " or " + NCCL);
    };
  }

  @Override
  public CollectiveLibrary collectives(String name, Map<String, String> options) {
    return name.equals(NCCL)
        ? new NcclLibrary(Nccl.load(options), this, options)
        : super.collectives(name, options);
  }

  @Override
  public Optional<SymmetricHeap> symmetric(String name, Map<String, String> options) {
    return switch (name) {
      case IPC -> Optional.empty();
      case NCCL -> Optional.of(new WindowHeap(Nccl.load(options), this));
      case NVSHMEM -> Optional.of(new NvshmemHeap(Nvshmem.load(options), this));
      default ->
          throw new IllegalArgumentException(
              "unknown provider '" + name + "': choose from " + List.of("shm", IPC, NCCL, NVSHMEM));
    };
  }

  private synchronized NcclTransport nccl(Nccl library) {
    if (nccl == null) {
      nccl = new NcclTransport(library, this);
    }
    return nccl;
  }
}
