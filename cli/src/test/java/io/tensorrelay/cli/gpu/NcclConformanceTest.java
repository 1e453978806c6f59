package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;

class NcclConformanceTest extends GpuConformance {
  NcclConformanceTest() {
    super(Subject.onGpu("nccl"));
  }
}
