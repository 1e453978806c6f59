package io.tensorrelay.nccl.cuda;

import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;

/// Hands out pinned memory for one stream's uploads, each piece until a ticket. Not thread-safe.
final class UploadRing {
  private record Piece(long end, long ticket) {}

  private final MemorySegment pinned;
  private final MemorySegment pageable;
  private final ArrayDeque<Piece> pieces = new ArrayDeque<>();

  // Positions that only rise.
  private long taken;
  private long returned;

  /// `pageable` serves while the ring is full, since waiting would hold up the relay's thread. The
  /// driver has read such memory by the time that an upload is queued.
  UploadRing(MemorySegment pinned, MemorySegment pageable) {
    this.pinned = pinned;
    this.pageable = pageable;
  }

  /// Memory for an upload that is queued before the next call, and ahead of `ticket`.
  ///
  /// @param finished the stream's highest finished ticket
  MemorySegment take(long bytes, long ticket, long finished) {
    while (!pieces.isEmpty() && pieces.element().ticket() <= finished) {
      returned = pieces.remove().end();
    }
    long capacity = pinned.byteSize();
    long start =
        taken % capacity + bytes <= capacity ? taken : Math.ceilDiv(taken, capacity) * capacity;
    if (start + bytes - returned > capacity) {
      return pageable.asSlice(0, bytes);
    }
    taken = start + bytes;
    pieces.add(new Piece(taken, ticket));
    return pinned.asSlice(start % capacity, bytes);
  }
}
