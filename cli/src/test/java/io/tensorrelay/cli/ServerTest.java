package io.tensorrelay.cli;

import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/// One command, with both stages in Java.
class ServerTest extends ServerSuite {
  @BeforeAll
  void start() throws Exception {
    listenTo(serve("--device=cpu"));
  }

  @Test
  void anExternalStageNeedsAnAddress() throws Exception {
    try (Cli serve = new Cli("serve", "--external=decoder")) {
      serve.assertFails(2, "--external needs a --rendezvous");
    }
  }
}
