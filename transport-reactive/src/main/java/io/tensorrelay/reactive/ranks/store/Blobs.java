package io.tensorrelay.reactive.ranks.store;

import io.netty.buffer.ByteBuf;
import org.jspecify.annotations.Nullable;

/// Reads byte strings that have their length in front.
final class Blobs {
  private Blobs() {}

  /// The next blob, or null with nothing consumed if it is not all there.
  static byte @Nullable [] read(ByteBuf in, int limit) {
    if (in.readableBytes() < Long.BYTES) {
      return null;
    }
    int length = within(in.getLongLE(in.readerIndex()), limit);
    if (in.readableBytes() - Long.BYTES < length) {
      return null;
    }
    byte[] blob = new byte[length];
    in.skipBytes(Long.BYTES).readBytes(blob);
    return blob;
  }

  static int within(long size, int limit) {
    if (size < 0 || size > limit) {
      throw new ProtocolViolation(
          "a size of " + Long.toUnsignedString(size) + " is over the limit of " + limit);
    }
    return (int) size;
  }
}
