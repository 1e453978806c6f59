package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.symmetric.GpuSymmetricConformance;
import io.tensorrelay.kit.symmetric.Provider;
import java.util.List;

/// Ranks that share a GPU pose as two hosts, so NCCL maps nothing between them.
class WindowSymmetricTest extends GpuSymmetricConformance {
  WindowSymmetricTest() {
    super(new Provider("nccl", "nccl", List.of(1, 2), false));
  }
}
