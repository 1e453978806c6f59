package io.tensorrelay.reactive.engine.loop;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// A binary heap of timers that know their own place, so that removal needs no search.
final class TimerHeap {
  private final List<Timer> heap = new ArrayList<>();

  @Nullable Timer earliest() {
    return heap.isEmpty() ? null : heap.getFirst();
  }

  void schedule(Timer timer, long deadlineNs) {
    cancel(timer);
    timer.deadlineNs = deadlineNs;
    heap.add(timer);
    siftUp(timer, heap.size() - 1);
  }

  void cancel(Timer timer) {
    int index = timer.heapIndex;
    if (index == Timer.UNSCHEDULED) {
      return;
    }
    timer.heapIndex = Timer.UNSCHEDULED;
    Timer last = heap.removeLast();
    if (index < heap.size()) {
      siftUp(last, sink(last, index));
    }
  }

  /// Moves the gap at `index` down to where `timer` could go.
  private int sink(Timer timer, int index) {
    for (int child = 2 * index + 1; child < heap.size(); child = 2 * index + 1) {
      if (child + 1 < heap.size() && isBefore(heap.get(child + 1), heap.get(child))) {
        child++;
      }
      if (!isBefore(heap.get(child), timer)) {
        break;
      }
      place(heap.get(child), index);
      index = child;
    }
    return index;
  }

  private void siftUp(Timer timer, int index) {
    while (index > 0 && isBefore(timer, heap.get((index - 1) / 2))) {
      place(heap.get((index - 1) / 2), index);
      index = (index - 1) / 2;
    }
    place(timer, index);
  }

  private void place(Timer timer, int index) {
    heap.set(index, timer);
    timer.heapIndex = index;
  }

  private static boolean isBefore(Timer a, Timer b) {
    return a.deadlineNs - b.deadlineNs < 0;
  }
}
