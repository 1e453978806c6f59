import org.jspecify.annotations.NullMarked;

/// The `ucx` transport. It is reached only as a service.
@NullMarked
module io.tensorrelay.ucx {
  requires io.tensorrelay.api;
  requires io.tensorrelay.nccl;

  provides io.tensorrelay.spi.NetworkProvider with
      io.tensorrelay.ucx.UcxProvider;
}
