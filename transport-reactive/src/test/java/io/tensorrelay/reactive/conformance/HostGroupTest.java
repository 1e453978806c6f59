package io.tensorrelay.reactive.conformance;

import io.tensorrelay.kit.group.GroupConformance;

class HostGroupTest extends GroupConformance {
  HostGroupTest() {
    super(builder -> builder.backend("host"));
  }
}
