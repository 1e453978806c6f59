package io.tensorrelay.reactive.ranks.store;

import io.netty.buffer.ByteBuf;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Reads requests from bytes that arrive in any pieces. It allocates only for what has arrived.
final class RequestReader {
  private static final int BLOB_OVERHEAD_BYTES = 24;

  private final long maxRequestBytes;
  private @Nullable Opcode opcode;
  private List<byte[]> blobs = List.of();
  private long expected;
  private long bytes;

  RequestReader(long maxRequestBytes) {
    this.maxRequestBytes = maxRequestBytes;
  }

  /// What it holds of a request that is not whole yet.
  long heldBytes() {
    return opcode == null ? 0 : bytes + (long) BLOB_OVERHEAD_BYTES * blobs.size();
  }

  /// The next request, or null if it needs more bytes.
  @Nullable Request read(ByteBuf in) {
    if (opcode == null) {
      if (!in.isReadable()) {
        return null;
      }
      opcode = Opcode.of(in.readUnsignedByte());
      blobs = new ArrayList<>();
      expected = opcode.counted ? -1 : opcode.blobsPerGroup;
      bytes = 0;
    }
    Opcode reading = opcode;
    if (expected < 0) {
      if (in.readableBytes() < Long.BYTES) {
        return null;
      }
      expected = Blobs.within(in.readLongLE(), Opcode.MAX_GROUPS) * (long) reading.blobsPerGroup;
    }
    while (blobs.size() < expected) {
      byte[] blob = Blobs.read(in, reading.limit(blobs.size()));
      if (blob == null) {
        return null;
      }
      bytes += blob.length;
      if (bytes > maxRequestBytes) {
        throw new ProtocolViolation("a request is larger than the store");
      }
      blobs.add(blob);
    }
    if (in.readableBytes() < reading.numberBytes) {
      return null;
    }
    long number =
        switch (reading.numberBytes) {
          case Integer.BYTES -> in.readIntLE();
          case Long.BYTES -> in.readLongLE();
          default -> 0;
        };
    Request request = new Request(reading, blobs, number);
    opcode = null;
    blobs = List.of();
    return request;
  }
}
