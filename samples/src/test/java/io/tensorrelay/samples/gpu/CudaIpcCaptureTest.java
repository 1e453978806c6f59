package io.tensorrelay.samples.gpu;

import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.GraphCaptureSuite;

class CudaIpcCaptureTest extends GraphCaptureSuite {
  CudaIpcCaptureTest() {
    super(Subject.onGpu("cuda-ipc"));
  }
}
