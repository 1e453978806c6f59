package io.tensorrelay.reactive.engine.net;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.socket.ChannelInputShutdownEvent;
import io.netty.channel.socket.DuplexChannel;
import io.netty.handler.ssl.SslHandler;
import io.tensorrelay.reactive.engine.wire.Doorbell;
import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.netty.NettyPipeline;

/// A TCP connection as a [Pipe], or as the [Doorbell] beside a ring. For the loop's thread.
///
/// Netty's callbacks only queue what was read. Frames are handled when the link polls.
public final class SocketPipe implements Pipe, Doorbell {
  private static final int MAX_QUEUED_BYTES = 4 << 20;

  private final ArrayDeque<ByteBuf> queued = new ArrayDeque<>();
  private final Channel in;
  private final boolean encrypted;
  private Channel out;
  private Runnable onInput = () -> {};
  private Supplier<@Nullable ByteBuffer> places = () -> null;
  private int queuedBytes;
  private boolean unflushed;
  private boolean inputEnded;
  private boolean discarding;

  SocketPipe(Channel channel) {
    this.in = channel;
    this.out = channel;
    channel.pipeline().addBefore(NettyPipeline.ReactiveBridge, null, new Reader());
    this.encrypted = channel.pipeline().get(SslHandler.class) != null;
    if (!encrypted) {
      channel.config().setRecvByteBufAllocator(new ReadBuffers(this::nextPlace));
    }
    channel.config().setAutoRead(true);
  }

  /// Whether it speaks TLS. For any thread, as is the next.
  public boolean isEncrypted() {
    return encrypted;
  }

  public boolean isOnLoopback() {
    return in.localAddress() instanceof InetSocketAddress own
        && own.getAddress().isLoopbackAddress();
  }

  boolean isOtherEnd(SocketPipe other) {
    return in.localAddress().equals(other.in.remoteAddress());
  }

  /// Writes through the other end of this same connection, so that it reads what it writes.
  void loopThrough(SocketPipe otherEnd) {
    out = otherEnd.in;
  }

  @Override
  public void onInput(Runnable action) {
    onInput = action;
  }

  /// Sets who knows where the bytes after all that were decoded belong. They may then be read
  /// straight to that place, and reach the decoder from there.
  public void readInPlace(Supplier<@Nullable ByteBuffer> place) {
    places = place;
  }

  private @Nullable ByteBuffer nextPlace() {
    return queued.isEmpty() && !discarding ? places.get() : null;
  }

  /// From now on bytes only wake the loop.
  public Doorbell asDoorbell() {
    discard();
    return this;
  }

  @Override
  public int write(byte[] bytes, int offset, int length) {
    var _ =
        out.write(
            out.alloc().ioBuffer(length).writeBytes(bytes, offset, length), out.voidPromise());
    unflushed = true;
    return length;
  }

  /// Writes memory without copying it, and reports when the socket is done with it.
  public void writeInPlace(ByteBuffer payload, Runnable onRead) {
    var _ = out.write(Unpooled.wrappedBuffer(payload)).addListener(_ -> onRead.run());
    unflushed = true;
  }

  @Override
  public void flush() {
    if (unflushed) {
      unflushed = false;
      out.flush();
    }
  }

  @Override
  public void ring() {
    write(new byte[1], 0, 1);
    flush();
  }

  @Override
  public int read(FrameDecoder decoder) {
    int total = 0;
    boolean more = true;
    for (ByteBuf buffer; more && (buffer = queued.peek()) != null; ) {
      ByteBuffer bytes = buffer.nioBuffer();
      int start = bytes.position();
      more = decoder.feed(bytes);
      if (discarding) {
        return total;
      }
      int consumed = bytes.position() - start;
      total += consumed;
      queuedBytes -= consumed;
      if (!buffer.skipBytes(consumed).isReadable()) {
        queued.remove().release();
      }
    }
    if (total > 0 && queuedBytes < MAX_QUEUED_BYTES / 2) {
      in.config().setAutoRead(true);
    }
    return total;
  }

  @Override
  public void discard() {
    if (!discarding) {
      discarding = true;
      queued.forEach(ByteBuf::release);
      queued.clear();
      in.config().setAutoRead(true);
    }
  }

  @Override
  public boolean isSocket() {
    return true;
  }

  @Override
  public boolean prepareToPark(boolean wantsRoom) {
    return queued.isEmpty() && !unflushed;
  }

  @Override
  public void unparked() {}

  @Override
  public boolean hasEnded() {
    return inputEnded && queued.isEmpty();
  }

  @Override
  public void endOutput(boolean drain) {
    DuplexChannel channel = (DuplexChannel) out;
    if (!drain) {
      var _ = channel.shutdownOutput();
      return;
    }
    var _ =
        channel
            .writeAndFlush(Unpooled.EMPTY_BUFFER)
            .addListener(_ -> {
              var _ = channel.shutdownOutput();
            });
  }

  @Override
  public void close() {
    discard();
    var _ = in.close();
    var _ = out.close();
  }

  private final class Reader extends ChannelInboundHandlerAdapter {
    @Override
    public void channelRead(ChannelHandlerContext context, Object message) {
      ByteBuf buffer = (ByteBuf) message;
      if (discarding) {
        buffer.release();
        onInput.run();
        return;
      }
      queued.add(buffer);
      queuedBytes += buffer.readableBytes();
      if (queuedBytes >= MAX_QUEUED_BYTES) {
        in.config().setAutoRead(false);
      }
      onInput.run();
    }

    @Override
    public void userEventTriggered(ChannelHandlerContext context, Object event) {
      if (event instanceof ChannelInputShutdownEvent) {
        endInput();
      }
    }

    @Override
    public void channelInactive(ChannelHandlerContext context) {
      endInput();
      context.fireChannelInactive();
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      // After a failed write, what the peer sent before it left is still to be read.
      if (!(cause instanceof IOException)) {
        var _ = context.close();
      }
    }

    private void endInput() {
      inputEnded = true;
      onInput.run();
    }
  }
}
