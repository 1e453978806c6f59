import org.jspecify.annotations.NullMarked;

/// The GPU back end: CUDA memory and copies, `cuda-ipc` and `nccl`. It is reached only as a
/// service.
@NullMarked
@SuppressWarnings("module") // The UCX module is built after this one.
module io.tensorrelay.nccl {
  requires io.tensorrelay.api;

  exports io.tensorrelay.nccl.ffi to
      io.tensorrelay.ucx;

  provides io.tensorrelay.spi.Backend with
      io.tensorrelay.nccl.provider.CudaBackend;
}
