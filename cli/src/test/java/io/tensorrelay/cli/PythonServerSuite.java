package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.python.Scripts;
import io.tensorrelay.kit.python.NeedsTorch;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Timeout;

/// The server, with the PyTorch decoder as its first stage.
@NeedsTorch
abstract class PythonServerSuite extends ServerSuite {
  private final String device;
  private final String transport;
  private String rendezvous;
  private Process decoder;

  PythonServerSuite(String device, String transport) {
    this.device = device;
    this.transport = transport;
  }

  @BeforeAll
  @Timeout(150)
  void start() throws Exception {
    rendezvous = Cli.freeRendezvous();
    Cli server =
        serve(
            "--external=decoder",
            "--rendezvous=" + rendezvous,
            "--device=" + device,
            "--timeout=100s");
    try {
      bringBack("decoder");
    } catch (Throwable e) {
      server.close();
      throw e;
    }
    listenTo(server);
  }

  @AfterAll
  void stopDecoder() throws Exception {
    // Unlike the process's own method, this leaves its log open to the end.
    decoder.toHandle().destroy();
    assertThat(decoder.waitFor()).isZero();
  }

  @Override
  void kill(String stage) throws Exception {
    super.kill(stage);
    if (stage.equals("decoder")) {
      decoder.toHandle().destroyForcibly();
    }
  }

  @Override
  boolean staysDown(String stage) {
    return stage.equals("decoder");
  }

  @Override
  void bringBack(String stage) throws Exception {
    if (stage.equals("decoder")) {
      decoder =
          Scripts.python(
                  Scripts.example("decoder.py"),
                  "--rendezvous",
                  rendezvous,
                  "--device",
                  device,
                  "-v")
              .redirectErrorStream(false)
              .start();
      Stream<String> log = decoder.errorReader().lines();
      Thread.ofPlatform().daemon().start(() -> log.forEach(hangUps::read));
      assertThat(decoder.inputReader().readLine())
          .isEqualTo("Decoding on " + device + ", over " + transport);
    }
  }
}
