package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Cause;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Finds the moment at which every rank has come to a split. For the loop.
///
/// A rank can leave until then, and takes no place. From then on all go through with it. So the
/// ranks count the same splits, whichever were cancelled or timed out.
final class SplitBarrier {
  private static final int CALLER = 0;

  /// One rank's wait for the others.
  final class Entry extends Timer {
    private final Runnable onMet;
    private final Consumer<Throwable> onFailure;
    private long id;
    private long timeoutNs;

    Entry(Runnable onMet, Consumer<Throwable> onFailure) {
      this.onMet = onMet;
      this.onFailure = onFailure;
    }

    @Override
    protected void onDeadline() {
      withdraw(this);
      onFailure.accept(
          new RelayTimeoutException(
                  "not every rank of "
                      + info.label()
                      + " came to make the new group within "
                      + Timer.describe(timeoutNs),
                  Arrival.NO)
              .afterProgress());
    }
  }

  private final GroupInfo info;
  private final Loop loop;
  private final BiConsumer<Integer, Notice> tell;
  private final Map<Long, Entry> own = new HashMap<>();

  /// On rank 0, the ids that wait, oldest first, of the ranks that have any.
  private final Map<Integer, Deque<Long>> come = new HashMap<>();

  private long lastId;
  private @Nullable Cause refusal;

  SplitBarrier(GroupInfo info, Loop loop, BiConsumer<Integer, Notice> tell) {
    this.info = info;
    this.loop = loop;
    this.tell = tell;
  }

  void enterSplit(Entry entry, long timeoutNs) {
    if (refusal != null) {
      entry.onFailure.accept(refusal.toError(Arrival.NO));
      return;
    }
    entry.id = ++lastId;
    entry.timeoutNs = timeoutNs;
    own.put(entry.id, entry);
    loop.schedule(entry, timeoutNs);
    tell.accept(CALLER, new Notice.Meet(entry.id, true));
  }

  /// The ranks may have met already, and this one then still hears of it.
  void withdraw(Entry entry) {
    if (own.containsKey(entry.id)) {
      loop.cancel(entry);
      tell.accept(CALLER, new Notice.Meet(entry.id, false));
    }
  }

  void onMeet(int rank, Notice.Meet meet) {
    Deque<Long> ids = come.computeIfAbsent(rank, _ -> new ArrayDeque<>());
    if (meet.coming()) {
      ids.add(meet.id());
    } else if (ids.remove(meet.id())) {
      tell.accept(rank, new Notice.Met(meet.id(), false));
    }
    come.values().removeIf(Deque::isEmpty);
    if (come.size() == info.size()) {
      come.forEach((each, queue) -> tell.accept(each, new Notice.Met(queue.remove(), true)));
      come.values().removeIf(Deque::isEmpty);
    }
  }

  void onMet(Notice.Met met) {
    Entry entry = own.remove(met.id());
    if (entry != null) {
      loop.cancel(entry);
      if (met.all()) {
        Loop.guarded(entry.onMet);
      }
    }
  }

  /// Fails those that wait, and all later ones, since a rank will never come.
  void end(Cause cause) {
    refusal = cause;
    List<Entry> waiting = List.copyOf(own.values());
    own.clear();
    for (Entry entry : waiting) {
      loop.cancel(entry);
      Loop.guarded(() -> entry.onFailure.accept(cause.toError(Arrival.NO)));
    }
  }
}
