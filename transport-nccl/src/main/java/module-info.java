import org.jspecify.annotations.NullMarked;

/// The GPU back end: CUDA memory and copies, `cuda-ipc` and `nccl`. It is reached only as a
/// service.
@NullMarked
module io.tensorrelay.nccl {
  requires io.tensorrelay.api;

  provides io.tensorrelay.spi.Backend with
      io.tensorrelay.nccl.provider.CudaBackend;
}
