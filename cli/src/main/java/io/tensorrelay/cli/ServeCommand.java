package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.samples.server.TokenServer;
import io.tensorrelay.samples.server.ToyModel;
import io.tensorrelay.service.ServiceBuilder;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import reactor.netty.DisposableServer;

@Command(
    name = "serve",
    description = "Streams tokens from model workers to HTTP clients, until it is stopped.",
    sortOptions = false)
final class ServeCommand implements Runnable {

  @Option(
      names = "--listen",
      paramLabel = "HOST:PORT",
      description = "For HTTP. By default 127.0.0.1:8080; port 0 takes a free one.")
  InetSocketAddress listen = InetSocketAddress.createUnresolved("127.0.0.1", 8080);

  @Option(
      names = "--workers",
      paramLabel = "ADDRESS[,ADDRESS...]",
      description = "Servers with the route 'generate'. By default a toy one in this process.")
  @Nullable String workers;

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    checkHttpAddress();
    try (TensorServer toy = workers == null ? startToy() : null;
        TensorClient client =
            connect(
                toy != null ? "127.0.0.1:" + toy.address().getPort() : requireNonNull(workers))) {
      DisposableServer server = TokenServer.listen(client, listen);
      String host = server.host().contains(":") ? "[" + server.host() + "]" : server.host();
      System.out.println("Listening on http://" + host + ":" + server.port());
      server.onDispose().block();
    }
  }

  private TensorServer startToy() {
    return Relays.await(
        configure(TensorServer.builder())
            .id("toy")
            .drainOnShutdown(false)
            .route("generate", ToyModel::generate)
            .start());
  }

  private TensorClient connect(String addresses) {
    try {
      return configure(TensorClient.builder()).addresses(addresses).build();
    } catch (IllegalArgumentException e) {
      throw new BadInputException(e);
    }
  }

  /// Text is all that comes here, so it needs no GPU.
  private <B extends ServiceBuilder<B>> B configure(B builder) {
    if (options.ncclLibrary != null) {
      builder.option(RelayBuilder.NCCL_LIBRARY, options.ncclLibrary.toString());
    }
    return builder
        .transport(options.transport)
        .device(Objects.requireNonNullElse(options.device, Device.cpu()))
        .connectTimeout(options.timeout);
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
}
