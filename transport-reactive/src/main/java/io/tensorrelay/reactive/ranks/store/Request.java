package io.tensorrelay.reactive.ranks.store;

import io.netty.buffer.ByteBuf;
import java.util.List;

/// One request, laid out as its [Opcode] says.
record Request(Opcode opcode, List<byte[]> blobs, long number) {
  static Request of(Opcode opcode, byte[]... blobs) {
    return new Request(opcode, List.of(blobs), 0);
  }

  static Request of(Opcode opcode, List<byte[]> blobs) {
    return new Request(opcode, blobs, 0);
  }

  /// Refuses what a server would answer by hanging up.
  void checkLimits() {
    if (opcode.counted && groups() > Opcode.MAX_GROUPS) {
      throw new IllegalArgumentException(
          "a store request has at most " + Opcode.MAX_GROUPS + " keys, not " + groups());
    }
    for (int i = 0; i < blobs.size(); i++) {
      if (blobs.get(i).length > opcode.limit(i)) {
        throw new IllegalArgumentException(
            "a store %s has at most %d bytes on the wire, not %d"
                .formatted(
                    i % opcode.blobsPerGroup == 0 ? "key" : "value",
                    opcode.limit(i),
                    blobs.get(i).length));
      }
    }
  }

  void writeTo(ByteBuf out) {
    out.writeByte(opcode.code);
    if (opcode.counted) {
      out.writeLongLE(groups());
    }
    for (byte[] blob : blobs) {
      out.writeLongLE(blob.length).writeBytes(blob);
    }
    if (opcode.numberBytes == Integer.BYTES) {
      out.writeIntLE((int) number);
    } else if (opcode.numberBytes == Long.BYTES) {
      out.writeLongLE(number);
    }
  }

  private int groups() {
    return blobs.size() / opcode.blobsPerGroup;
  }
}
