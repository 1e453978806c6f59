package io.tensorrelay.reactive.engine.net;

import static java.util.Objects.requireNonNull;

import io.netty.buffer.ByteBufAllocator;
import io.netty.channel.AdaptiveRecvByteBufAllocator;
import io.netty.channel.ChannelOption;
import io.netty.channel.ConnectTimeoutException;
import io.netty.channel.EventLoopGroup;
import io.netty.handler.ssl.ClientAuth;
import io.netty.handler.ssl.IdentityCipherSuiteFilter;
import io.netty.handler.ssl.JdkSslContext;
import io.netty.handler.ssl.SslContext;
import io.netty.handler.ssl.SslHandler;
import io.netty.resolver.AddressResolver;
import io.netty.resolver.AddressResolverGroup;
import io.netty.resolver.NoopAddressResolver;
import io.netty.util.concurrent.EventExecutor;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.loop.LoopThread;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.function.Consumer;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.netty.DisposableServer;
import reactor.netty.tcp.TcpClient;
import reactor.netty.tcp.TcpServer;

/// Listens and dials through Reactor Netty, on the relay's own thread.
public final class Sockets {
  private static final int MAX_READ_BYTES = 256 << 10;

  /// Keeps no resolver. Netty's groups do, and listen for the loop's end to drop it, which makes
  /// the relay's thread take a lock that the whole process shares.
  private static final AddressResolverGroup<SocketAddress> NO_LOOKUP =
      new AddressResolverGroup<>() {
        @Override
        public AddressResolver<SocketAddress> getResolver(EventExecutor executor) {
          return newResolver(executor);
        }

        @Override
        protected AddressResolver<SocketAddress> newResolver(EventExecutor executor) {
          return new NoopAddressResolver(executor);
        }
      };

  private final ByteBufAllocator buffers;
  private final EventLoopGroup events;
  private final @Nullable SSLContext tls;
  private final boolean mutual;

  /// Makes sockets that speak TLS if `tls` is given, with certificates on both sides if `mutual`.
  public Sockets(LoopThread thread, @Nullable SSLContext tls, boolean mutual) {
    this.mutual = mutual;
    this.tls = tls;
    this.events = thread.sockets();
    this.buffers = thread.buffers();
  }

  /// Binds a resolved address, and gives `onAccept` each connection, on the loop.
  public Mono<? extends DisposableServer> listen(
      InetSocketAddress address, Consumer<SocketPipe> onAccept) {
    return (tls == null
            ? TcpServer.create()
            : TcpServer.create().secure(spec -> spec.sslContext(context(false))))
        .runOn(events)
        .bindAddress(() -> address)
        .option(ChannelOption.SO_REUSEADDR, true)
        .childOption(ChannelOption.ALLOCATOR, buffers)
        .childOption(ChannelOption.TCP_NODELAY, true)
        .childOption(ChannelOption.ALLOW_HALF_CLOSURE, true)
        .childOption(ChannelOption.AUTO_CLOSE, false)
        .childOption(ChannelOption.RECVBUF_ALLOCATOR, readBuffers())
        .doOnConnection(connection -> onAccept.accept(new SocketPipe(connection.channel())))
        .bind()
        .onErrorMap(e ->
            new RejectedException(
                "cannot listen on " + Addresses.describe(address) + ": " + Addresses.describe(e),
                false,
                e));
  }

  /// Connects to a resolved address.
  public Mono<SocketPipe> dial(InetSocketAddress address) {
    return dial(address, _ -> {});
  }

  /// The same, and checks the listener's certificate against the host that the address was resolved
  /// from.
  public Mono<SocketPipe> dialByName(InetSocketAddress address) {
    return dial(
        address,
        handler -> {
          SSLParameters parameters = handler.engine().getSSLParameters();
          parameters.setEndpointIdentificationAlgorithm("HTTPS");
          handler.engine().setSSLParameters(parameters);
        });
  }

  private Mono<SocketPipe> dial(InetSocketAddress address, Consumer<SslHandler> checks) {
    TcpClient client =
        (tls == null
                ? TcpClient.newConnection()
                : TcpClient.newConnection()
                    .secure(spec -> spec.sslContext(context(true)).handlerConfigurator(checks)))
            // First, or runOn makes a resolver for this loop, and keeps both in a static cache.
            .resolver(NO_LOOKUP)
            .runOn(_ -> events)
            .remoteAddress(() -> address)
            .option(ChannelOption.ALLOCATOR, buffers)
            .option(ChannelOption.TCP_NODELAY, true)
            .option(ChannelOption.ALLOW_HALF_CLOSURE, true)
            .option(ChannelOption.AUTO_CLOSE, false)
            .option(ChannelOption.RECVBUF_ALLOCATOR, readBuffers());
    return Dials.connect(client).map(SocketPipe::new);
  }

  /// A loopback connection that reads what it writes, for a peer's link to itself.
  public Mono<SocketPipe> loopback() {
    return Mono.defer(() -> {
      Sinks.Many<SocketPipe> accepted = Sinks.many().unicast().onBackpressureBuffer();
      return Mono.usingWhen(
          listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), accepted::tryEmitNext),
          server ->
              dial((InetSocketAddress) server.address())
                  .flatMap(dialled ->
                      accepted
                          .asFlux()
                          .filter(dialled::isOtherEnd)
                          .next()
                          .map(otherEnd -> {
                            dialled.loopThrough(otherEnd);
                            return dialled;
                          })),
          server -> Mono.fromRunnable(server::dispose));
    });
  }

  /// Whether a dial failed because nothing listens there.
  public static boolean isRefusal(Throwable error) {
    return error instanceof ConnectException && !(error instanceof ConnectTimeoutException);
  }

  private SslContext context(boolean client) {
    return new JdkSslContext(
        requireNonNull(tls),
        client,
        null,
        IdentityCipherSuiteFilter.INSTANCE,
        null,
        mutual ? ClientAuth.REQUIRE : ClientAuth.NONE,
        null,
        false);
  }

  private static AdaptiveRecvByteBufAllocator readBuffers() {
    return new AdaptiveRecvByteBufAllocator(1024, 8192, MAX_READ_BYTES);
  }
}
