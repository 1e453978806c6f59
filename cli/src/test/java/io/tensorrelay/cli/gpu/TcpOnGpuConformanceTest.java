package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;

class TcpOnGpuConformanceTest extends GpuConformance {
  TcpOnGpuConformanceTest() {
    super(Subject.onGpu("tcp"));
  }
}
