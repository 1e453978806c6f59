package io.tensorrelay.kit;

import io.tensorrelay.kit.gpu.NeedsGpu;
import org.junit.jupiter.api.Nested;

/// The whole kit with tensors on a GPU, and the suites that only make sense there.
@NeedsGpu
public abstract class GpuConformance extends Conformance {
  protected GpuConformance(Subject subject) {
    super(subject);
  }

  @Nested
  final class Placement extends PlacementSuite {
    Placement() {
      super(GpuConformance.this.world);
    }
  }

  @Nested
  final class DeviceOrdering extends DeviceOrderSuite {
    DeviceOrdering() {
      super(GpuConformance.this.world);
    }
  }

  @Nested
  final class Writes extends WriteSuite {
    Writes() {
      super(GpuConformance.this.world);
    }
  }

  @Nested
  final class DeviceMemory extends DeviceMemorySuite {
    DeviceMemory() {
      super(GpuConformance.this.world);
    }
  }
}
