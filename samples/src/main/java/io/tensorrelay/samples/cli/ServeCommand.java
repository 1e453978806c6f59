package io.tensorrelay.samples.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.samples.server.Stage;
import io.tensorrelay.samples.server.TokenServer;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import reactor.netty.DisposableServer;

@Command(
    name = "serve",
    description = "Streams tokens from two model stages to HTTP clients, until it is stopped.",
    sortOptions = false)
final class ServeCommand implements Runnable {
  @Option(
      names = "--listen",
      paramLabel = "HOST:PORT",
      description = "For HTTP. By default 127.0.0.1:8080; port 0 takes a free one.")
  InetSocketAddress listen = InetSocketAddress.createUnresolved("127.0.0.1", 8080);

  @Option(
      names = "--rendezvous",
      paramLabel = "tcp://HOST:PORT",
      description = "Where to serve the store. By default a free port on loopback.")
  InetSocketAddress rendezvous = InetSocketAddress.createUnresolved("127.0.0.1", 0);

  @Option(
      names = "--external",
      split = ",",
      paramLabel = "STAGE",
      description = "decoder or head, which you start yourself. It starts and restarts the others.")
  Set<Stage> external = EnumSet.noneOf(Stage.class);

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    if (!external.isEmpty() && rendezvous.getPort() == 0) {
      throw new BadInputException("--external needs a --rendezvous for the stages to come to");
    }
    List<Supervisor> stages = new ArrayList<>();
    try (StoreServer store = requireNonNull(StoreServer.listen(rendezvous).block())) {
      String address = StoreCommand.rendezvous(store);
      var builder = options.builder(0, Stage.WORLD_SIZE, address);
      for (Stage stage : Stage.values()) {
        if (!external.contains(stage)) {
          stages.add(new Supervisor(stage.toString(), StageCommand.line(stage, address, options)));
        }
      }
      // Tokens are all that comes here, so the server needs no GPU of its own.
      builder.engineId("server").hostStore(false).device(Device.cpu()).landOn(Device.cpu());
      try (Relay relay = Relays.connect(builder)) {
        DisposableServer server = TokenServer.listen(relay, listen);
        String host = server.host().contains(":") ? "[" + server.host() + "]" : server.host();
        System.out.println("Listening on http://" + host + ":" + server.port());
        server.onDispose().block();
      }
    } finally {
      stages.forEach(Supervisor::close);
    }
  }
}
