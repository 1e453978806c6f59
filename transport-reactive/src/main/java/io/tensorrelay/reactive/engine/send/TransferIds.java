package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.wire.Limits;
import java.util.Arrays;

/// Hands out ids that rise, each holding a slot that no unfinished transfer has.
final class TransferIds {
  private int[] free = new int[64];
  private int freeCount;
  private int neverUsed;
  private long sequence;

  long take() {
    int slot = freeCount > 0 ? free[--freeCount] : neverUsed++;
    return (++sequence << Limits.SLOT_BITS) | slot;
  }

  void give(long id) {
    if (freeCount == free.length) {
      free = Arrays.copyOf(free, 2 * freeCount);
    }
    free[freeCount++] = Limits.slotOf(id);
  }
}
