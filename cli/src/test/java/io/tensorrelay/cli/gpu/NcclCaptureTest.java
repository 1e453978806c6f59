package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GraphCaptureSuite;
import io.tensorrelay.kit.Subject;

class NcclCaptureTest extends GraphCaptureSuite {
  NcclCaptureTest() {
    super(Subject.onGpu("nccl"));
  }
}
