package io.tensorrelay.cli;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.samples.server.Stage;
import io.tensorrelay.samples.server.TokenServer;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Device;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import reactor.netty.DisposableServer;
import reactor.util.retry.Retry;

@Command(
    name = "serve",
    description = "Streams tokens from two model stages to HTTP clients, until it is stopped.",
    sortOptions = false)
final class ServeCommand implements Runnable {
  private static final Duration LOOKUP_PAUSE = Duration.ofMillis(250);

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

  @Mixin ListenOption listenOn = new ListenOption();

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    if (!external.isEmpty() && rendezvous.getPort() == 0) {
      throw new BadInputException("--external needs a --rendezvous for the stages to come to");
    }
    checkHttpAddress();
    List<Supervisor> stages = new ArrayList<>();
    try (StoreServer store = serveStore()) {
      String address =
          StoreCommand.rendezvous(rendezvous.getHostString(), store.address().getPort());
      var builder = listenOn.applyTo(options.builder(0, Stage.WORLD_SIZE, address));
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

  private void checkHttpAddress() {
    InetAddress host = new InetSocketAddress(listen.getHostString(), 0).getAddress();
    if (host == null) {
      throw new BadInputException("unknown host '" + listen.getHostString() + "' in --listen");
    }
    if (!host.isLoopbackAddress() && !options.network.isTrusted()) {
      throw new BadInputException(
          "%s is off loopback, and no secret can protect it: the HTTP server has no authentication. Stay on loopback, or declare the network trusted with %s or %s=1"
              .formatted(
                  host.getHostAddress(), TrustOption.NAME, RelayBuilder.TRUSTED_NETWORK_VARIABLE));
    }
  }

  /// The stages prove the secret to each other, so that is enough for their store.
  private StoreServer serveStore() {
    boolean hasSecret = !System.getenv().getOrDefault(RelayBuilder.SECRET_VARIABLE, "").isEmpty();
    return Relays.await(
        StoreServer.listen(rendezvous, hasSecret || options.network.isTrusted())
            .retryWhen(
                Retry.fixedDelay(options.timeout.dividedBy(LOOKUP_PAUSE), LOOKUP_PAUSE)
                    .filter(error -> error.getCause() instanceof UnknownHostException)
                    .onRetryExhaustedThrow((_, last) -> last.failure()))
            .onErrorMap(
                IllegalArgumentException.class,
                _ ->
                    new BadInputException(
                        "%s is off loopback and there is no secret, so whoever can reach this host could join: give the server and its stages the same secret in %s, or declare the network trusted with %s or %s=1"
                            .formatted(
                                rendezvous.getHostString(),
                                RelayBuilder.SECRET_VARIABLE,
                                TrustOption.NAME,
                                RelayBuilder.TRUSTED_NETWORK_VARIABLE))));
  }
}
