package io.tensorrelay.kit.group;

import io.tensorrelay.kit.gpu.NeedsGpu;
import org.junit.jupiter.api.Nested;

/// The whole kit for groups on a GPU, and the suite that only makes sense there.
@NeedsGpu
public abstract class GpuGroupConformance extends GroupConformance {
  protected GpuGroupConformance(RankProcesses.Backing backing) {
    super(backing);
  }

  @Nested
  final class Streams extends StreamSuite {
    Streams() {
      super(GpuGroupConformance.this.processes);
    }
  }
}
