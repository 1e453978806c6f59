package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.symmetric.GpuSymmetricConformance;
import io.tensorrelay.kit.symmetric.Provider;
import java.util.List;

class CudaIpcSymmetricTest extends GpuSymmetricConformance {
  CudaIpcSymmetricTest() {
    super(new Provider("cuda-ipc", "nccl", List.of(2), true));
  }
}
