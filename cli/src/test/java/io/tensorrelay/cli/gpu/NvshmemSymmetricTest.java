package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.symmetric.GpuSymmetricConformance;
import io.tensorrelay.kit.symmetric.Provider;
import java.util.List;

class NvshmemSymmetricTest extends GpuSymmetricConformance {
  NvshmemSymmetricTest() {
    super(new Provider("nvshmem", "nccl", List.of(2), true));
  }
}
