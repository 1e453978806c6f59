package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.Conformance;
import io.tensorrelay.kit.Subject;
import org.junit.jupiter.api.Tag;

@Tag("slow")
class TcpConformanceTest extends Conformance {
  TcpConformanceTest() {
    super(Subject.onHost("tcp"));
  }
}
