package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;

class CudaIpcConformanceTest extends GpuConformance {
  CudaIpcConformanceTest() {
    super(Subject.onGpu("cuda-ipc"));
  }
}
