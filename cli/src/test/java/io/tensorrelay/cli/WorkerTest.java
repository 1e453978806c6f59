package io.tensorrelay.cli;

import org.junit.jupiter.api.Tag;

@Tag("slow")
class WorkerTest extends WorkerSuite {
  WorkerTest() {
    super("cpu");
  }
}
