package io.tensorrelay.samples.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.store.StoreServer;
import java.net.InetSocketAddress;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(
    name = "store",
    description = "Serves a rendezvous store, to TensorRelay and PyTorch, until it is stopped.")
final class StoreCommand implements Runnable {
  @Option(
      names = "--listen",
      required = true,
      paramLabel = "HOST:PORT",
      description = "The only address to bind. Port 0 takes a free one.")
  @Nullable InetSocketAddress listen;

  @Override
  public void run() {
    try (StoreServer server = requireNonNull(StoreServer.listen(requireNonNull(listen)).block())) {
      System.out.println("Store listening on " + rendezvous(server));
      server.closed().block();
    }
  }

  static String rendezvous(StoreServer server) {
    String host = server.address().getAddress().getHostAddress();
    return "tcp://%s:%s"
        .formatted(host.contains(":") ? "[" + host + "]" : host, server.address().getPort());
  }
}
