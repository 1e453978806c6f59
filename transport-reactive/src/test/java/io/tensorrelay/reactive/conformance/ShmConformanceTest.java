package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;

class ShmConformanceTest extends Conformance {
  ShmConformanceTest() {
    super(Subject.onHost("shm"));
  }
}
