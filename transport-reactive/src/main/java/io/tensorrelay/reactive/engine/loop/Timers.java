package io.tensorrelay.reactive.engine.loop;

import org.jspecify.annotations.Nullable;

/// The timers of a loop. Those that come in the order of their deadlines, as the puts of a stream
/// do, stand in a line, which costs less than the heap that has the rest.
final class Timers {
  private final TimerHeap heap = new TimerHeap();
  private @Nullable Timer first;
  private @Nullable Timer last;

  @Nullable Timer earliest() {
    Timer other = heap.earliest();
    return first == null || (other != null && other.deadlineNs - first.deadlineNs < 0)
        ? other
        : first;
  }

  void schedule(Timer timer, long deadlineNs) {
    cancel(timer);
    if (last != null && deadlineNs - last.deadlineNs < 0) {
      // It makes way, or one far deadline would keep all others out of the line.
      Timer later = last;
      cancel(later);
      heap.schedule(later, later.deadlineNs);
    }
    if (last != null && deadlineNs - last.deadlineNs < 0) {
      heap.schedule(timer, deadlineNs);
      return;
    }
    timer.deadlineNs = deadlineNs;
    timer.heapIndex = Timer.IN_LINE;
    timer.before = last;
    if (last == null) {
      first = timer;
    } else {
      last.behind = timer;
    }
    last = timer;
  }

  void cancel(Timer timer) {
    if (timer.heapIndex != Timer.IN_LINE) {
      heap.cancel(timer);
      return;
    }
    if (timer.before == null) {
      first = timer.behind;
    } else {
      timer.before.behind = timer.behind;
    }
    if (timer.behind == null) {
      last = timer.before;
    } else {
      timer.behind.before = timer.before;
    }
    timer.before = null;
    timer.behind = null;
    timer.heapIndex = Timer.UNSCHEDULED;
  }
}
