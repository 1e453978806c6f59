package io.tensorrelay.samples.gpu;

import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.GraphCaptureSuite;

class NcclCaptureTest extends GraphCaptureSuite {
  NcclCaptureTest() {
    super(Subject.onGpu("nccl"));
  }
}
