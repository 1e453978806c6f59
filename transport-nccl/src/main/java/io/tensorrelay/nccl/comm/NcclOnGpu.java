package io.tensorrelay.nccl.comm;

import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;

/// What ranks exchange before they make a communicator, whether for a pair or for a group.
abstract class NcclOnGpu {
  final Nccl nccl;
  final Gpu gpu;

  NcclOnGpu(Nccl nccl, Gpu gpu) {
    this.nccl = nccl;
    this.gpu = gpu;
  }

  public String version() {
    return "NCCL " + nccl.version();
  }

  public byte[] newId() {
    return gpu.context().call(nccl::uniqueId);
  }
}
