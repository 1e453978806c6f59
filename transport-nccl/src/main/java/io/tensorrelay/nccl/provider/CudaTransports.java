package io.tensorrelay.nccl.provider;

import io.tensorrelay.nccl.comm.NcclLibrary;
import io.tensorrelay.nccl.comm.NcclTransport;
import io.tensorrelay.nccl.comm.WindowHeap;
import io.tensorrelay.nccl.cuda.Gpu;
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

/// The transports, collectives and symmetric heaps of one GPU, by name.
final class CudaTransports implements Gpu.Transports {
  static final String IPC = "cuda-ipc";
  static final String NCCL = "nccl";
  private static final String NVSHMEM = "nvshmem";

  private final Gpu gpu;
  private final IpcTransport ipc;
  private @Nullable NcclTransport nccl;

  CudaTransports(Gpu gpu) {
    this.gpu = gpu;
    this.ipc = new IpcTransport(gpu);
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
  public Optional<CollectiveLibrary> collectives(String name, Map<String, String> options) {
    return name.equals(NCCL)
        ? Optional.of(new NcclLibrary(Nccl.load(options), gpu, options))
        : Optional.empty();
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

  private synchronized NcclTransport nccl(Nccl library) {
    if (nccl == null) {
      nccl = new NcclTransport(library, gpu);
    }
    return nccl;
  }
}
