package io.tensorrelay.reactive.ranks.store;

import io.netty.channel.Channel;
import io.netty.channel.ChannelOption;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.netty.ChannelBindException;
import reactor.netty.Connection;
import reactor.netty.resources.LoopResources;
import reactor.netty.tcp.TcpServer;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Accepts a store's clients. All servers of a JVM share one thread, to which their state is
/// confined, and which no client's subscriber can hold up.
final class TcpStoreServer implements StoreServer {
  private static final Logger LOG = Loggers.getLogger(TcpStoreServer.class);
  private static final LoopResources LOOP =
      LoopResources.create("tensor-relay-store-server", 1, true);
  private static final long CAPACITY = Math.min(1L << 30, Runtime.getRuntime().maxMemory() / 4);

  private final Channel listener;
  private final InetSocketAddress address;
  private final Clients clients;
  private final Sinks.Empty<Void> closed = Sinks.empty();

  private static final class Clients {
    private final Table table = new Table(CAPACITY);
    private final Set<Channel> open = new HashSet<>();
    private boolean dropped;

    void accept(Connection connection) {
      Channel channel = connection.channel();
      if (dropped) {
        connection.dispose();
        return;
      }
      open.add(channel);
      channel.closeFuture().addListener(_ -> open.remove(channel));
      channel.pipeline().addFirst(new ServerSession(channel, table));
      channel.config().setAutoRead(true);
    }

    void drop() {
      dropped = true;
      for (Channel channel : List.copyOf(open)) {
        var _ = channel.close();
      }
    }
  }

  private TcpStoreServer(Channel listener, InetAddress host, Clients clients) {
    this.listener = listener;
    this.address =
        new InetSocketAddress(host, ((InetSocketAddress) listener.localAddress()).getPort());
    this.clients = clients;
  }

  static Mono<StoreServer> listen(InetSocketAddress address, boolean trustedNetwork) {
    return Addresses.resolve(address)
        .onErrorMap(error -> refusal(address, error))
        .map(found -> found.getFirst().getAddress())
        .flatMap(host ->
            bind(toBind(address, host, trustedNetwork), host)
                .onErrorMap(error -> refusal(address, error)))
        .doOnDiscard(StoreServer.class, StoreServer::close);
  }

  private static InetSocketAddress toBind(
      InetSocketAddress given, InetAddress host, boolean trustedNetwork) {
    Exposure.checkUnprotected(
        host,
        trustedNetwork,
        "a store's protocol has no authentication, so whoever reaches it can read and write every key");
    if (Addresses.hidesThisHost(given, host)) {
      if (trustedNetwork) {
        return new InetSocketAddress(given.getPort());
      }
      LOG.warn(
          "The store listens only on loopback, since '{}' is {} on this host. To serve other hosts, set {}=1, or give TensorRelay ranks a secret",
          given.getHostString(),
          host.getHostAddress(),
          RelayBuilder.TRUSTED_NETWORK_VARIABLE);
    }
    return new InetSocketAddress(host, given.getPort());
  }

  private static Mono<StoreServer> bind(InetSocketAddress address, InetAddress host) {
    Clients clients = new Clients();
    return TcpServer.create()
        .runOn(LOOP)
        .bindAddress(() -> address)
        .option(ChannelOption.SO_REUSEADDR, true)
        .childOption(ChannelOption.TCP_NODELAY, true)
        .childOption(ChannelOption.SO_KEEPALIVE, true)
        .doOnConnection(clients::accept)
        .bind()
        .map(bound -> new TcpStoreServer(bound.channel(), host, clients));
  }

  private static RejectedException refusal(InetSocketAddress address, Throwable error) {
    String why =
        Addresses.describe(error)
            + (error instanceof ChannelBindException
                ? "; is the port taken, or is the address another host's?"
                : "");
    return new RejectedException(
        "cannot serve a store on " + Addresses.describe(address) + ": " + why, false, error);
  }

  @Override
  public InetSocketAddress address() {
    return address;
  }

  @Override
  public Mono<Void> closed() {
    return closed.asMono();
  }

  @Override
  public void close() {
    listener
        .close()
        .addListener(_ -> {
          clients.drop();
          // NIO lets go of a socket only at the selector's next turn, which a timer waits for.
          var _ = listener.eventLoop().schedule(closed::tryEmitEmpty, 1, TimeUnit.MILLISECONDS);
        });
  }
}
