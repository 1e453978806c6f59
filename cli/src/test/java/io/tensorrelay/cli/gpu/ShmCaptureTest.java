package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.GraphCaptureSuite;
import io.tensorrelay.kit.Subject;

class ShmCaptureTest extends GraphCaptureSuite {
  ShmCaptureTest() {
    super(Subject.onGpu("shm"));
  }
}
