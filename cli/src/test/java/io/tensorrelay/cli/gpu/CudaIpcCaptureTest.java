package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GraphCaptureSuite;
import io.tensorrelay.kit.Subject;

class CudaIpcCaptureTest extends GraphCaptureSuite {
  CudaIpcCaptureTest() {
    super(Subject.onGpu("cuda-ipc"));
  }
}
