package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.group.GroupConformance;
import org.junit.jupiter.api.Tag;

@Tag("slow")
class HostGroupTest extends GroupConformance {
  HostGroupTest() {
    super(builder -> builder.backend("host"));
  }
}
