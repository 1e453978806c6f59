package io.tensorrelay.samples.gpu;

import io.tensorrelay.kit.Subject;
import io.tensorrelay.kit.GraphCaptureSuite;

class ShmCaptureTest extends GraphCaptureSuite {
  ShmCaptureTest() {
    super(Subject.onGpu("shm"));
  }
}
