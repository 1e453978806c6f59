package io.tensorrelay.reactive.channel.tcp;

import io.tensorrelay.internal.Collected;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.PayloadSink;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The channel of `tcp`: a chunk's bytes follow its frame on the link's socket.
///
/// Without TLS, they are read straight into pool memory.
final class TcpChannel implements Channel {
  private static final long CHUNK_BYTES = 1 << 20;
  // Small, because control frames queue behind it.
  private static final long WINDOW_BYTES = 2 << 20;

  private final ChannelContext context;
  private final SocketPipe socket;
  private final Staging staging;
  private final Staging landing;
  private long unwritten;
  private @Nullable Payload arriving;

  TcpChannel(ChannelContext context, SocketPipe socket) {
    Pool pool = context.memories().pool(Device.cpu());
    this.context = context;
    this.socket = socket;
    this.staging = new Staging(pool, false, context.loop(), context.workers());
    this.landing = new Staging(pool, false, context.loop(), context.workers());
    context
        .loop()
        .execute(() -> socket.readInPlace(() -> arriving == null ? null : arriving.place()));
  }

  @Override
  public Mover mover() {
    return Mover.SENDER_WRITES;
  }

  @Override
  public Staging staging() {
    return staging;
  }

  @Override
  public boolean reaches(Span source) {
    return !source.isOnGpu() && !source.isScattered();
  }

  @Override
  public boolean inlines(Span source) {
    return true;
  }

  @Override
  public long maxChunkBytes(Span source) {
    return CHUNK_BYTES;
  }

  @Override
  public long maxChunkBytesInto(Span destination) {
    return destination.isOnGpu() ? landing.slotBytes() : Long.MAX_VALUE;
  }

  @Override
  public boolean hasRoom() {
    return unwritten < WINDOW_BYTES;
  }

  @Override
  public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    ByteBuffer payload = source.segment().asByteBuffer();
    header.get().end();
    context.out().drainTo(socket);
    unwritten += source.bytes();
    // Through the queue, since Netty may report from inside any call on the socket.
    socket.writeInPlace(
        payload,
        () ->
            context
                .loop()
                .execute(() -> {
                  unwritten -= source.bytes();
                  // After a failed write nothing more can be sent, a COMMIT included, and the link
                  // will end.
                  listener.onCopied(null);
                }));
  }

  @Override
  public void receive(Span destination, FrameReader frame, CopyListener listener) {
    arriving = new Payload(destination, listener);
    frame.expect(arriving);
  }

  @Override
  public boolean canSkip() {
    return true;
  }

  @Override
  public void skip(long bytes, FrameReader frame) {
    frame.expect(
        new PayloadSink() {
          private long left = bytes;

          @Override
          public boolean accept(ByteBuffer input) {
            int length = (int) Math.min(left, input.remaining());
            input.position(input.position() + length);
            left -= length;
            return left == 0;
          }
        });
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    if (arriving != null) {
      arriving.finish(cause);
    }
  }

  @Override
  public void close() {
    staging.close();
    landing.close();
  }

  /// Takes one chunk off the socket, into host memory or through a slot to the GPU.
  private final class Payload implements PayloadSink {
    private final Span destination;
    private final CopyListener listener;
    private @Nullable Span slot;
    private long filled;

    Payload(Span destination, CopyListener listener) {
      this.destination = destination;
      this.listener = listener;
    }

    /// Where the socket may put the next bytes. Only our own memory will do: the owner of any other
    /// could free it under the system call.
    @Nullable ByteBuffer place() {
      Span target = slot != null ? slot : destination;
      if (listener.isAbandoned()
          || target.isOnGpu()
          || target.isScattered()
          || !(target.region() instanceof Slab || target.region() instanceof Collected)) {
        return null;
      }
      return target
          .slice(filled, Math.min(CHUNK_BYTES, target.bytes() - filled))
          .segment()
          .asByteBuffer();
    }

    @Override
    public boolean accept(ByteBuffer bytes) {
      if (destination.isOnGpu() && slot == null) {
        if (!landing.hasRoom()) {
          return false;
        }
        slot = landing.take(destination.bytes());
      }
      Span target = slot != null ? slot : destination;
      int length = (int) Math.min(bytes.remaining(), target.bytes() - filled);
      MemorySegment source = MemorySegment.ofBuffer(bytes);
      boolean inPlace = !target.isScattered() && source.address() == target.address() + filled;
      if (!inPlace && !listener.isAbandoned()) {
        target.slice(filled, length).copyFrom(new Span(new Region(source, null), 0, length));
      }
      bytes.position(bytes.position() + length);
      filled += length;
      if (filled < target.bytes()) {
        return false;
      }
      finish(null);
      return true;
    }

    void finish(@Nullable Cause failure) {
      arriving = null;
      if (slot == null) {
        listener.onCopied(failure);
      } else {
        landing
            .copyOutAfter(slot, destination, context.memories().copier(), listener)
            .onCopied(failure);
      }
    }
  }
}
