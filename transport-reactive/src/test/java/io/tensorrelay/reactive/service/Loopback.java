package io.tensorrelay.reactive.service;

import io.tensorrelay.RelayStats;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Servers and clients on real sockets, which are closed together.
final class Loopback implements AutoCloseable {
  private final List<TensorServer> servers = new ArrayList<>();
  private final List<TensorClient> clients = new ArrayList<>();

  /// A server with the routes `echo`, and `leased`, which echoes without a copy.
  static ServerBuilder server() {
    return TensorServer.builder()
        .environment(Map.of())
        .id("s")
        .route("echo", ServerCall::requests)
        .route("leased", call -> call.usingRequests(Mono::just));
  }

  static String addressOf(TensorServer server) {
    return "127.0.0.1:" + server.address().getPort();
  }

  static ClientBuilder client(TensorServer server) {
    return TensorClient.builder().environment(Map.of()).addresses(addressOf(server));
  }

  TensorServer start(ServerBuilder builder) {
    return keep(builder.start().block());
  }

  TensorServer keep(TensorServer server) {
    servers.add(server);
    return server;
  }

  TensorClient build(ClientBuilder builder) {
    clients.add(builder.build());
    return clients.getLast();
  }

  /// Waits until nothing is held, and closes all either way.
  @Override
  public void close() {
    try {
      for (Mono<RelayStats> stats :
          Stream.concat(
                  servers.stream().map(TensorServer::stats),
                  clients.stream().map(TensorClient::stats))
              .toList()) {
        Pair.await(() -> stats.block().equals(RelayStats.IDLE), stats::block);
      }
    } finally {
      Flux.fromIterable(clients)
          .flatMap(client -> client.closeGracefully(Duration.ZERO))
          .blockLast();
      Flux.fromIterable(servers).flatMap(server -> server.drain(Duration.ZERO)).blockLast();
    }
  }
}
