package io.tensorrelay.reactive.engine.net;

import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelOption;
import java.net.ConnectException;
import java.util.Objects;
import reactor.core.publisher.Mono;
import reactor.netty.tcp.TcpClient;

/// Dials without ever standing in a listener's way.
///
/// The kernel may pick the dialled port as the source port. If nothing listens there yet, the
/// socket connects to itself, and holds the port that its peer is about to bind.
public final class Dials {
  private Dials() {}

  /// Connects, and takes a connection to itself for the refusal that it is.
  public static Mono<Channel> connect(TcpClient client) {
    return client
        // Lets a listener bind the port even while this socket has it.
        .option(ChannelOption.SO_REUSEADDR, true)
        // A reset leaves nothing in TIME_WAIT, even if the dial is cancelled as it connects.
        .option(ChannelOption.SO_LINGER, 0)
        .doOnChannelInit((_, channel, _) -> channel.pipeline().addFirst(new UsualClose()))
        .connect()
        .handle((connection, sink) -> {
          Channel channel = connection.channel();
          if (channel.isActive() && isToItself(channel)) {
            var _ = channel.close();
            sink.error(new ConnectException("Connection refused"));
          } else {
            sink.next(channel);
          }
        });
  }

  private static boolean isToItself(Channel channel) {
    return Objects.equals(channel.localAddress(), channel.remoteAddress());
  }

  /// Has a connection to another socket close without a reset.
  private static final class UsualClose extends ChannelInboundHandlerAdapter {
    @Override
    public void channelActive(ChannelHandlerContext context) {
      if (context.channel().isActive() && !isToItself(context.channel())) {
        context.channel().config().setOption(ChannelOption.SO_LINGER, -1);
      }
      context.fireChannelActive();
      if (!context.isRemoved()) {
        context.pipeline().remove(this);
      }
    }
  }
}
