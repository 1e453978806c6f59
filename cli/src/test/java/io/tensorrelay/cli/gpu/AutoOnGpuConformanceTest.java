package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GpuConformance;
import io.tensorrelay.kit.Subject;

class AutoOnGpuConformanceTest extends GpuConformance {
  AutoOnGpuConformanceTest() {
    super(Subject.onGpu("cuda-ipc").chosenAutomatically());
  }
}
