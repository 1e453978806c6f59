package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// The transfers of one direction, by the slot in their ids. It grows as slots are first used.
public final class SlotTable<T> {
  private final List<@Nullable T> slots = new ArrayList<>();
  private long[] ids = new long[64];
  private int size;

  /// The transfer with this id, or null if it has ended.
  public @Nullable T get(long id) {
    int slot = Limits.slotOf(id);
    return slot < slots.size() && ids[slot] == id ? slots.get(slot) : null;
  }

  public void put(long id, T transfer) {
    int slot = Limits.slotOf(id);
    while (slots.size() <= slot) {
      slots.add(null);
    }
    if (slot >= ids.length) {
      ids = Arrays.copyOf(ids, 2 * slot);
    }
    ProtocolException.check(slots.get(slot) == null, "an offer's slot is still in use");
    slots.set(slot, transfer);
    ids[slot] = id;
    size++;
  }

  public void remove(long id) {
    slots.set(Limits.slotOf(id), null);
    size--;
  }

  public int size() {
    return size;
  }

  public List<T> snapshot() {
    List<T> transfers = new ArrayList<>(size);
    for (T transfer : slots) {
      if (transfer != null) {
        transfers.add(transfer);
      }
    }
    return transfers;
  }
}
