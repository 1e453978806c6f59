package io.tensorrelay.reactive.engine.handshake;

import io.tensorrelay.reactive.engine.channel.Trial.Unavailable;
import io.tensorrelay.reactive.engine.wire.Fields;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Scheduler;

/// Lets an engine run a step with one peer at a time, while that peer runs it with no other.
/// Thread-safe.
///
/// With the feature `rounds`, every engine lines up the pairs that are waiting by their round and
/// then their epoch, so disjoint pairs go together. A rank that has not come is in no line. A pair
/// repeats two steps:
///
/// - `{}`, once it is first in the side's line and the side is free. This promises nothing.
/// - `free`, which is `true` if the side has taken its turn. Unless both have, it gives that back.
///
/// Nobody holds a turn while waiting for another, so there is no circle of waits.
final class Turns {
  /// How long a peer that says nothing keeps back the pairs behind it.
  private static final Duration PATIENCE = Duration.ofSeconds(2);

  private static final String FREE = "free";

  /// What a pair needs of its connection. Both methods block.
  interface Dialogue {
    Fields swap(Map<String, String> own) throws Unavailable;

    void awaitTurn(Mono<Boolean> call);
  }

  /// A pair's place in line, which is the same on both sides.
  record Place(long round, long epoch) {}

  private final Scheduler timer;
  private final TreeMap<Place, Sinks.One<Boolean>> line =
      new TreeMap<>(Comparator.comparingLong(Place::round).thenComparingLong(Place::epoch));
  private final List<Sinks.One<Boolean>> outOfLine = new ArrayList<>();
  private boolean taken;

  Turns(Scheduler timer) {
    this.timer = timer;
  }

  /// No two pairs of a round share a rank.
  static long round(long rank, long other, long worldSize) {
    return (rank + other) % worldSize;
  }

  /// Returns when both sides have their turn. The caller must [#giveBack] this side's.
  void takeInRounds(Place place, Dialogue peer) throws Unavailable {
    try {
      do {
        Sinks.One<Boolean> call = lineUp(place);
        peer.awaitTurn(call.asMono());
        Disposable patience = Mono.delay(PATIENCE, timer).subscribe(_ -> passOver(place, call));
        try {
          var _ = peer.swap(Map.of());
        } finally {
          patience.dispose();
        }
      } while (!tryTogether(peer));
    } finally {
      leave(place);
    }
  }

  /// The same with a peer that has no rounds. The leader holds its turn while the follower waits
  /// for its own. Leaders are in one order, so that makes no circle either.
  void takeLeaderFirst(boolean leads, Dialogue peer) throws Unavailable {
    if (!leads) {
      var _ = peer.swap(Map.of());
    }
    while (!tryTake()) {
      peer.awaitTurn(whenFree());
    }
    boolean agreed = false;
    try {
      if (leads) {
        var _ = peer.swap(Map.of());
      }
      var _ = peer.swap(Map.of());
      agreed = true;
    } finally {
      if (!agreed) {
        giveBack();
      }
    }
  }

  synchronized void giveBack() {
    taken = false;
    callNext();
  }

  private boolean tryTogether(Dialogue peer) throws Unavailable {
    boolean own = tryTake();
    boolean both = false;
    try {
      Fields theirs = peer.swap(Map.of(FREE, Boolean.toString(own)));
      both = own && Boolean.parseBoolean(theirs.text(FREE));
      return both;
    } finally {
      if (own && !both) {
        giveBack();
      }
    }
  }

  private synchronized boolean tryTake() {
    boolean wasFree = !taken;
    taken = true;
    return wasFree;
  }

  private synchronized Sinks.One<Boolean> lineUp(Place place) {
    Sinks.One<Boolean> call = Sinks.one();
    line.put(place, call);
    callNext();
    return call;
  }

  private synchronized Mono<Boolean> whenFree() {
    Sinks.One<Boolean> call = Sinks.one();
    outOfLine.add(call);
    callNext();
    return call.asMono();
  }

  /// Only for that call: a timer that is cancelled too late may run when the pair is in line again.
  private synchronized void passOver(Place place, Sinks.One<Boolean> call) {
    line.remove(place, call);
    callNext();
  }

  private synchronized void leave(Place place) {
    line.remove(place);
    callNext();
  }

  private void callNext() {
    if (!taken) {
      outOfLine.forEach(call -> call.tryEmitValue(true));
      outOfLine.clear();
      if (!line.isEmpty()) {
        var _ = line.firstEntry().getValue().tryEmitValue(true);
      }
    }
  }
}
