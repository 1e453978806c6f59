package io.tensorrelay.reactive.ranks.store;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFutureListener;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.HashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Serves one client. While the client is slow to read its replies, no more requests are read.
final class ServerSession extends ChannelInboundHandlerAdapter {
  private static final Logger LOG = Loggers.getLogger(ServerSession.class);
  private static final int READY = 0;
  private static final int NOT_READY = 1;
  private static final int CANCELLED = 1;

  /// What a client may have under way without a charge, so that a full store can still be read.
  private static final int FREE_BYTES = 16 << 10;

  private final Channel channel;
  private final Table table;
  private final RequestReader reader;
  private final Set<Table.Waiter> waits = new HashSet<>();

  /// These refer to stored values, which are copied only as the socket takes them.
  private final Queue<ByteBuf> replies = new ArrayDeque<>();

  private ByteBuf input = Unpooled.buffer();
  private long charged;
  private boolean validated;
  private boolean serving;

  ServerSession(Channel channel, Table table) {
    this.channel = channel;
    this.table = table;
    this.reader = new RequestReader(table.capacity());
  }

  @Override
  public void channelRead(ChannelHandlerContext context, Object message) {
    ByteBuf bytes = (ByteBuf) message;
    try {
      input.writeBytes(bytes);
    } finally {
      bytes.release();
    }
    serve();
  }

  @Override
  public void channelWritabilityChanged(ChannelHandlerContext context) {
    serve();
  }

  private void serve() {
    if (serving) {
      return;
    }
    serving = true;
    try {
      while (channel.isActive() && sendReplies()) {
        Request request = reader.read(input);
        if (request == null) {
          break;
        }
        charge(0);
        handle(request);
      }
      input =
          input.capacity() > 2L * input.readableBytes() + FREE_BYTES
              ? Unpooled.buffer().writeBytes(input)
              : input.discardSomeReadBytes();
      charge(channel.isActive() ? input.readableBytes() + reader.heldBytes() : 0);
      channel.config().setAutoRead(channel.isWritable());
    } catch (ProtocolViolation e) {
      LOG.info("The store dropped its client {}: {}", channel.remoteAddress(), e.getMessage());
      var _ = channel.close();
    } finally {
      serving = false;
    }
  }

  /// Has the table count this many bytes of unfinished requests, in place of the last count.
  private void charge(long unfinished) {
    long due = Math.max(0, unfinished - FREE_BYTES);
    table.charge(due - charged);
    charged = due;
  }

  /// Returns whether all were sent and there is room for more.
  private boolean sendReplies() {
    while (!replies.isEmpty() && channel.isWritable()) {
      channel.write(replies.remove()).addListener(ChannelFutureListener.CLOSE_ON_FAILURE);
      if (replies.isEmpty() || !channel.isWritable()) {
        channel.flush();
      }
    }
    return replies.isEmpty() && channel.isWritable();
  }

  private void handle(Request request) {
    if (validated == (request.opcode() == Opcode.VALIDATE)) {
      throw new ProtocolViolation("it must validate itself first, and only once");
    }
    List<byte[]> blobs = request.blobs();
    String key = blobs.isEmpty() ? "" : key(blobs.getFirst());
    switch (request.opcode()) {
      case VALIDATE -> validate(request.number());
      case PING -> replies.add(Unpooled.buffer(Integer.BYTES).writeIntLE((int) request.number()));
      case SET, MULTI_SET -> {
        for (int i = 0; i < blobs.size(); i += 2) {
          table.set(key(blobs.get(i)), blobs.get(i + 1));
        }
      }
      case APPEND -> table.append(key, blobs.get(1));
      case COMPARE_SET -> replyBlob(table.compareAndSet(key, blobs.get(1), blobs.get(2)));
      case GET, MULTI_GET -> keys(blobs).forEach(each -> replyBlob(table.get(each)));
      case ADD -> replyNumber(table.add(key, request.number()));
      case DELETE -> replyNumber(table.delete(key) ? 1 : 0);
      case CHECK -> replyByte(keys(blobs).stream().allMatch(table::exists) ? READY : NOT_READY);
      case WAIT -> await(keys(blobs), null);
      case BARRIER -> {
        table.add(key, 1);
        await(List.of(key), request.number());
      }
      case CANCEL_WAIT -> {
        cancelWaits();
        replyByte(CANCELLED);
      }
      case KEY_COUNT -> replyNumber(table.keys().size());
      case LIST_KEYS -> {
        replyNumber(table.keys().size());
        table.keys().forEach(each -> replyBlob(each.getBytes(ISO_8859_1)));
      }
      case QUEUE_PUSH -> table.push(key, blobs.get(1));
      case QUEUE_LENGTH -> replyNumber(table.queueLength(key));
      case QUEUE_POP -> {
        replyNumber(table.queueLength(key));
        byte[] head = table.pop(key);
        if (head != null) {
          replyBlob(head);
        }
      }
    }
  }

  private void validate(long magic) {
    if (magic != Opcode.MAGIC) {
      throw new ProtocolViolation("it is not a store's client");
    }
    validated = true;
  }

  private void await(List<String> keys, @Nullable Long threshold) {
    Table.Waiter waiter = new Table.Waiter(keys, threshold, this::release);
    waits.add(waiter);
    table.await(waiter);
  }

  private void release(Table.Waiter waiter) {
    waits.remove(waiter);
    replyByte(READY);
    // Not at once: this runs in the middle of another client's request.
    channel.eventLoop().execute(this::serve);
  }

  private void cancelWaits() {
    waits.forEach(table::cancel);
    waits.clear();
  }

  private void replyByte(int value) {
    replies.add(Unpooled.buffer(1).writeByte(value));
  }

  private void replyNumber(long value) {
    replies.add(Unpooled.buffer(Long.BYTES).writeLongLE(value));
  }

  private void replyBlob(byte[] value) {
    replyNumber(value.length);
    replies.add(Unpooled.wrappedBuffer(value));
  }

  /// Keys are opaque bytes, which Latin-1 maps to characters one for one.
  private static String key(byte[] blob) {
    return new String(blob, ISO_8859_1);
  }

  private static List<String> keys(List<byte[]> blobs) {
    return blobs.stream().map(ServerSession::key).toList();
  }

  @Override
  public void channelInactive(ChannelHandlerContext context) {
    cancelWaits();
    charge(0);
    replies.clear();
    context.fireChannelInactive();
  }

  @Override
  public void exceptionCaught(ChannelHandlerContext context, Throwable error) {
    if (!(error instanceof IOException)) {
      LOG.warn("The store dropped its client {}", channel.remoteAddress(), error);
    }
    var _ = channel.close();
  }
}
