package io.tensorrelay.cli;

import io.tensorrelay.kit.gpu.NeedsGpu;
import org.junit.jupiter.api.BeforeAll;

/// One command, as it runs on a host where the Java stages find a GPU.
@NeedsGpu
class ServerOnGpuTest extends ServerSuite {
  @BeforeAll
  void start() throws Exception {
    listenTo(serve());
  }
}
