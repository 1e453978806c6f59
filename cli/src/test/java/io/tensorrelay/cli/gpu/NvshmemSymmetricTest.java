package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.symmetric.GpuSymmetricConformance;
import io.tensorrelay.kit.symmetric.SymmetricSubject;
import java.util.List;

class NvshmemSymmetricTest extends GpuSymmetricConformance {
  NvshmemSymmetricTest() {
    super(new SymmetricSubject("nvshmem", "nccl", List.of(2), true));
  }
}
