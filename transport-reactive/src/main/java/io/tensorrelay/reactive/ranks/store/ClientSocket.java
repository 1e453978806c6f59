package io.tensorrelay.reactive.ranks.store;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFutureListener;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelOption;
import io.netty.handler.codec.ByteToMessageDecoder;
import io.netty.resolver.NoopAddressResolverGroup;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Dials;
import java.net.InetSocketAddress;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.core.publisher.Signal;
import reactor.netty.resources.LoopResources;
import reactor.netty.tcp.TcpClient;

/// One connection to a store. Replies are matched to requests by their order, so a request that
/// waits needs a socket to itself. State is confined to the event loop.
final class ClientSocket extends ByteToMessageDecoder {
  private static final LoopResources LOOP = LoopResources.create("tensor-relay-store", 1, true);

  private final Channel channel;
  private final String server;
  private final Queue<Pending<?>> pending = new ArrayDeque<>();
  private @Nullable Supplier<RuntimeException> failure;

  /// A failure travels as a value, since Reactor logs an error that races with a cancellation.
  private record Pending<T>(Reply<T> reply, MonoSink<Signal<T>> sink) {
    void fail(Supplier<RuntimeException> error) {
      sink.success(Signal.error(error.get()));
    }
  }

  private ClientSocket(Channel channel, String server) {
    this.channel = channel;
    this.server = server;
  }

  /// Connects once, and checks that a store answers.
  static Mono<ClientSocket> open(InetSocketAddress resolved, String server) {
    TcpClient client =
        TcpClient.newConnection()
            // First, or runOn makes a DNS resolver, which on macOS wants a native library.
            .resolver(NoopAddressResolverGroup.INSTANCE)
            .runOn(LOOP)
            .remoteAddress(() -> resolved)
            .option(ChannelOption.TCP_NODELAY, true)
            .option(ChannelOption.SO_KEEPALIVE, true)
            .option(ChannelOption.CONNECT_TIMEOUT_MILLIS, 5_000);
    return Dials.connect(client).flatMap(channel -> new ClientSocket(channel, server).greet());
  }

  private Mono<ClientSocket> greet() {
    channel.pipeline().addFirst(this);
    channel.config().setAutoRead(true);
    return sendAndConfirm(new Request(Opcode.VALIDATE, List.of(), Opcode.MAGIC))
        .doOnError(_ -> close())
        .doOnCancel(this::close)
        .map(_ -> this);
  }

  /// Sends a request that has no reply, and a ping whose echo shows that the server has served it.
  Mono<Boolean> sendAndConfirm(Request request) {
    int nonce = ThreadLocalRandom.current().nextInt();
    return exchange(
        List.of(request, new Request(Opcode.PING, List.of(), nonce)), () -> Reply.echo(nonce));
  }

  <T> Mono<T> ask(Request request, Supplier<Reply<T>> reply) {
    return exchange(List.of(request), reply);
  }

  /// A cancelled request keeps its place, so that its reply is read and dropped.
  private <T> Mono<T> exchange(List<Request> requests, Supplier<Reply<T>> reply) {
    return Mono.<Signal<T>>create(
            sink -> {
              requests.forEach(Request::checkLimits);
              ByteBuf bytes = Unpooled.buffer();
              requests.forEach(request -> request.writeTo(bytes));
              Pending<T> next = new Pending<>(reply.get(), sink);
              channel.eventLoop().execute(() -> write(bytes, next));
            })
        .dematerialize();
  }

  private void write(ByteBuf bytes, Pending<?> next) {
    if (failure == null && !channel.isActive()) {
      lose("the connection is closed");
    }
    if (failure != null) {
      next.fail(failure);
      return;
    }
    pending.add(next);
    channel.writeAndFlush(bytes).addListener(ChannelFutureListener.FIRE_EXCEPTION_ON_FAILURE);
  }

  @Override
  protected void decode(ChannelHandlerContext context, ByteBuf in, List<Object> out) {
    Pending<?> head = pending.peek();
    if (head != null) {
      complete(head, in);
    } else {
      in.skipBytes(in.readableBytes());
      lose("it sent bytes that answer no request");
    }
  }

  private <T> void complete(Pending<T> head, ByteBuf in) {
    T value = head.reply.read(in);
    if (value != null) {
      pending.remove();
      head.sink.success(Signal.next(value));
    }
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) throws Exception {
    super.channelInactive(context);
    lose("it closed the connection");
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable error) {
    lose(Addresses.describe(error));
  }

  private void lose(String why) {
    String message = "lost the store at " + server + ": " + why;
    fail(() -> new PeerLostException(message, PeerLostException.STORE, Arrival.NO));
  }

  private void fail(Supplier<RuntimeException> error) {
    if (failure != null) {
      return;
    }
    failure = error;
    var _ = channel.close();
    for (Pending<?> next = pending.poll(); next != null; next = pending.poll()) {
      next.fail(error);
    }
  }

  InetSocketAddress localAddress() {
    return (InetSocketAddress) channel.localAddress();
  }

  InetSocketAddress remoteAddress() {
    return (InetSocketAddress) channel.remoteAddress();
  }

  void close() {
    String message = "the client of the store at " + server + " is closed";
    channel.eventLoop().execute(() -> fail(() -> new RelayClosedException(message, Arrival.NO)));
  }
}
