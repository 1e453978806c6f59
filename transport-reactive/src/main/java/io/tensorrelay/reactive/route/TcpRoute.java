package io.tensorrelay.reactive.route;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.memory.Slab;
import io.tensorrelay.reactive.memory.Staging;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameDecoder;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The route of `tcp`: a chunk's bytes follow its frame on the link's socket.
public final class TcpRoute extends Route {
  private static final long CHUNK_BYTES = 1 << 20;
  // Small, because control frames queue behind it.
  private static final long WINDOW_BYTES = 2 << 20;

  private final SocketPipe socket;
  private final @Nullable Staging landing;
  private Consumer<FrameDecoder.PayloadSink> payloads = _ -> {};
  private long unwritten;
  private @Nullable Payload arriving;

  /// Makes a route. Only a relay with a GPU needs `landing`.
  public TcpRoute(
      RouteContext context, SocketPipe socket, Staging staging, @Nullable Staging landing) {
    super(context, staging);
    this.socket = socket;
    this.landing = landing;
  }

  @Override
  public void readFrom(FrameDecoder decoder) {
    payloads = decoder::expect;
    socket.readInPlace(() -> arriving == null ? null : arriving.place());
  }

  @Override
  public boolean readsInPlace(Span source) {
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
    return destination.isOnGpu() ? requireNonNull(landing).slotBytes() : Long.MAX_VALUE;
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
    payloads.accept(arriving);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    if (arriving != null) {
      arriving.finish(cause);
    }
  }

  @Override
  public void close() {
    super.close();
    if (landing != null) {
      landing.close();
    }
  }

  /// Takes one chunk off the socket, into host memory or through a slot to the GPU.
  private final class Payload implements FrameDecoder.PayloadSink {
    private final Span destination;
    private final CopyListener listener;
    private @Nullable Span slot;
    private long filled;

    Payload(Span destination, CopyListener listener) {
      this.destination = destination;
      this.listener = listener;
    }

    /// Where the socket may put the next bytes. Only pool memory will do: the owner of any other
    /// could free it under the system call.
    @Nullable ByteBuffer place() {
      Span target = slot != null ? slot : destination;
      if (listener.isAbandoned()
          || target.isOnGpu()
          || target.isScattered()
          || !(target.region() instanceof Slab)) {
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
        if (!requireNonNull(landing).hasRoom()) {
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
      } else if (failure == null) {
        context
            .memories()
            .copier()
            .copy(destination, slot, requireNonNull(landing).giveAfter(slot, listener));
      } else {
        requireNonNull(landing).giveAfter(slot, listener).onCopied(failure);
      }
    }
  }
}
