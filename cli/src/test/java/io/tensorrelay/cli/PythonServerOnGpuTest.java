package io.tensorrelay.cli;

import io.tensorrelay.kit.gpu.NeedsGpu;

@NeedsGpu
class PythonServerOnGpuTest extends PythonServerSuite {
  PythonServerOnGpuTest() {
    super("cuda:0", "cuda-ipc");
  }
}
