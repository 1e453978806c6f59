package io.tensorrelay.cli;

import io.tensorrelay.Relay;
import io.tensorrelay.samples.server.Stage;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.LoggerFactory;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import reactor.core.publisher.Mono;

@Command(
    name = "stage",
    description = "Runs one model stage of 'serve', until it is stopped.",
    sortOptions = false)
final class StageCommand implements Runnable {
  @Parameters(paramLabel = "STAGE", description = "decoder or head.")
  Stage stage = Stage.DECODER;

  @Option(
      names = "--rendezvous",
      required = true,
      paramLabel = "tcp://HOST:PORT",
      description = "The server's store.")
  String rendezvous = "";

  @Option(names = "--supervised", hidden = true)
  boolean supervised;

  @Mixin ListenOption listenOn = new ListenOption();

  @Mixin RelayOptions options = new RelayOptions();

  /// The arguments that run a stage under a [Supervisor].
  static List<String> line(Stage stage, String rendezvous, RelayOptions options) {
    List<String> line =
        new ArrayList<>(
            List.of("stage", stage.toString(), "--rendezvous=" + rendezvous, "--supervised"));
    line.addAll(options.toArguments());
    if (LoggerFactory.getLogger(Stage.class).isInfoEnabled()) {
      line.add("--verbose");
    }
    return line;
  }

  @Override
  public void run() {
    if (supervised) {
      Supervisor.exitWithParent();
    }
    var builder = listenOn.applyTo(options.builder(stage.rank(), Stage.WORLD_SIZE, rendezvous));
    try (Relay relay = Relays.connect(builder.engineId(stage.toString()))) {
      var _ = stage.serve(relay);
      Mono.never().block();
    }
  }
}
