package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.python.Scripts;
import io.tensorrelay.kit.python.NeedsTorch;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// The commands that open docs/python.md, on a free port.
@NeedsTorch
@Tag("slow")
@Timeout(150)
class EchoTest {
  private static final String HELLO =
      "import sys; exec(open(sys.argv[2]).read().replace('tcp://127.0.0.1:29500', sys.argv[1]))";

  @Test
  void thePythonExampleGetsItsTensorsBack() throws Exception {
    String rendezvous = Cli.freeRendezvous();
    try (Cli echo = new Cli("echo", "--rendezvous", rendezvous, "--timeout=100s")) {
      assertThat(Scripts.run("-c", HELLO, rendezvous, Scripts.example("hello.py")))
          .containsSubsequence("[0, 1, 2, 3]", "[0, 0]", "[1, 1]", "[2, 2]");
      echo.assertSucceeds();
    }
  }
}
