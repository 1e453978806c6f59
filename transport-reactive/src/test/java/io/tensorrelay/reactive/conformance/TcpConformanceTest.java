package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;

class TcpConformanceTest extends Conformance {
  TcpConformanceTest() {
    super(Subject.onHost("tcp"));
  }
}
