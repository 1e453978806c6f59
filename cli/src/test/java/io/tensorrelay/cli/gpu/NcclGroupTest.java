package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.group.GpuGroupConformance;

class NcclGroupTest extends GpuGroupConformance {
  NcclGroupTest() {
    super(builder -> builder.backend("nccl"));
  }
}
