package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.store.StoreServer;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

@Command(
    name = "store",
    description = "Serves a rendezvous store, to TensorRelay and PyTorch, until it is stopped.")
final class StoreCommand implements Runnable {
  @Option(
      names = "--listen",
      required = true,
      paramLabel = "HOST:PORT",
      description = "The address to bind. Port 0 takes a free one.")
  @Nullable InetSocketAddress listen;

  @Mixin TrustOption network = new TrustOption();

  @Override
  public void run() {
    try (StoreServer server =
        Relays.await(StoreServer.listen(requireNonNull(listen), network.isTrusted()))) {
      System.out.println("Store listening on " + rendezvous(server));
      server.closed().block();
    }
  }

  static String rendezvous(StoreServer server) {
    return rendezvous(server.address().getAddress().getHostAddress(), server.address().getPort());
  }

  static String rendezvous(String host, int port) {
    return "tcp://%s:%s".formatted(host.contains(":") ? "[" + host + "]" : host, port);
  }
}
