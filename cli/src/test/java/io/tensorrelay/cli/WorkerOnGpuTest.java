package io.tensorrelay.cli;

import io.tensorrelay.kit.gpu.NeedsGpu;

@NeedsGpu
class WorkerOnGpuTest extends WorkerSuite {
  WorkerOnGpuTest() {
    super("cuda:0");
  }
}
