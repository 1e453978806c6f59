package io.tensorrelay.cli;

import org.junit.jupiter.api.Tag;

@Tag("slow")
class PythonServerTest extends PythonServerSuite {
  PythonServerTest() {
    super("cpu", "shm");
  }
}
