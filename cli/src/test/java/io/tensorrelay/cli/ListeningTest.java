package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.net.InetAddress;
import java.net.ServerSocket;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// Where commands listen. `bin/check-hosts` runs those that are allowed off loopback.
@Tag("slow")
class ListeningTest {
  @ParameterizedTest
  @CsvSource({
    "store --listen 0.0.0.0:0, no authentication",
    "serve --listen 0.0.0.0:0, no authentication",
    "echo --rendezvous tcp://0.0.0.0:29500 --transport tcp, TENSOR_RELAY_SECRET"
  })
  void offLoopbackIsBadInput(String line, String why) throws Exception {
    try (Cli command = new Cli((Object[]) line.split(" ", -1))) {
      command.assertFails(2, why);
      assertThat(command.err()).contains("--trusted-network");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"send", "receive", "push-weights"})
  void theOtherCommandsThatListenHaveTheFlag(String name) throws Exception {
    try (Cli help = new Cli(name, "--help")) {
      assertThat(help.out()).contains("--trusted-network");
    }
  }

  @Test
  void listenOnNamesThePort() throws Exception {
    try (var taken = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        Cli echo =
            new Cli(
                "echo",
                "--transport=tcp",
                "--rendezvous",
                Cli.freeRendezvous(),
                "--listen-on=127.0.0.1:" + taken.getLocalPort())) {
      echo.assertFails(1, "cannot listen on 127.0.0.1:" + taken.getLocalPort());
    }
  }
}
