package io.tensorrelay.reactive.ranks.store;

import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Reads one reply from bytes that arrive in any pieces. Replies have no tags, so only the request
/// says what to expect. An instance serves one request.
interface Reply<T> {
  /// Appends can grow a value past the limit of a request.
  int MAX_BLOB_BYTES = 1 << 30;

  /// The reply, or null if it needs more bytes.
  @Nullable T read(ByteBuf in);

  static Reply<Boolean> isZero() {
    return in -> in.isReadable() ? in.readByte() == 0 : null;
  }

  static Reply<Long> number() {
    return in -> in.readableBytes() >= Long.BYTES ? in.readLongLE() : null;
  }

  static Reply<Boolean> echo(int nonce) {
    return in -> {
      if (in.readableBytes() < Integer.BYTES) {
        return null;
      }
      if (in.readIntLE() != nonce) {
        throw new ProtocolViolation("it does not answer as a store does");
      }
      return true;
    };
  }

  static Reply<List<byte[]>> blobs(int count) {
    List<byte[]> blobs = new ArrayList<>();
    return in -> {
      while (blobs.size() < count) {
        byte[] blob = Blobs.read(in, MAX_BLOB_BYTES);
        if (blob == null) {
          return null;
        }
        blobs.add(blob);
      }
      return blobs;
    };
  }

  /// A count, and then as many blobs, but no more than `most`.
  static Reply<List<byte[]>> countedBlobs(int most) {
    return new Reply<>() {
      private @Nullable Reply<List<byte[]>> rest;

      @Override
      public @Nullable List<byte[]> read(ByteBuf in) {
        if (rest == null && in.readableBytes() >= Long.BYTES) {
          rest = blobs(Math.min(most, Blobs.within(in.readLongLE(), Integer.MAX_VALUE)));
        }
        return rest == null ? null : rest.read(in);
      }
    };
  }
}
