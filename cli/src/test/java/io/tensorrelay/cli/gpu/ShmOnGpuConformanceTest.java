package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;

class ShmOnGpuConformanceTest extends GpuConformance {
  ShmOnGpuConformanceTest() {
    super(Subject.onGpu("shm"));
  }
}
