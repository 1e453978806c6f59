package io.tensorrelay.reactive.engine.net;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.buffer.Unpooled;
import io.netty.channel.AdaptiveRecvByteBufAllocator;
import io.netty.util.UncheckedBooleanSupplier;
import java.nio.ByteBuffer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// Has a plain socket read a payload straight into its destination, and all else into buffers.
@SuppressWarnings("deprecation") // Netty's own signatures use Handle.
final class ReadBuffers extends AdaptiveRecvByteBufAllocator {
  /// Small, because the start of a payload comes with its frame, and has to be copied.
  private static final int MAX_BYTES = 64 << 10;

  private final Supplier<@Nullable ByteBuffer> destination;

  /// `destination` gives the place of the very next bytes, if it is known.
  ReadBuffers(Supplier<@Nullable ByteBuffer> destination) {
    super(1024, 8192, MAX_BYTES);
    this.destination = destination;
    // What one read brings says where the next one goes.
    maxMessagesPerRead(1);
  }

  @Override
  public Handle newHandle() {
    return new Reads((ExtendedHandle) super.newHandle());
  }

  private final class Reads extends DelegatingHandle implements ExtendedHandle {
    private final ExtendedHandle adaptive;

    Reads(ExtendedHandle adaptive) {
      super(adaptive);
      this.adaptive = adaptive;
    }

    @Override
    public ByteBuf allocate(ByteBufAllocator allocator) {
      ByteBuffer place = destination.get();
      return place == null ? adaptive.allocate(allocator) : Unpooled.wrappedBuffer(place).clear();
    }

    @Override
    public boolean continueReading(UncheckedBooleanSupplier maybeMore) {
      return adaptive.continueReading(maybeMore);
    }
  }
}
