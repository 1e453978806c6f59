package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.wire.Limits;
import java.util.BitSet;

/// Hands out ids that rise, each holding the lowest slot that no unfinished transfer has. A lane
/// may have room to revoke only the low ones.
final class TransferIds {
  private final BitSet taken = new BitSet();
  private int searchFrom;
  private long sequence;

  long take() {
    int slot = taken.nextClearBit(searchFrom);
    taken.set(slot);
    searchFrom = slot + 1;
    return (++sequence << Limits.SLOT_BITS) | slot;
  }

  void give(long id) {
    int slot = Limits.slotOf(id);
    taken.clear(slot);
    searchFrom = Math.min(searchFrom, slot);
  }
}
