package io.tensorrelay.reactive.engine.handshake;

import io.tensorrelay.reactive.engine.channel.Trial.Unavailable;
import io.tensorrelay.reactive.engine.wire.Fields;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.test.scheduler.VirtualTimeScheduler;

/// Ranks that take their real [Turns] in simulated time, with a thread for each end of each pair.
/// Only one thread runs at a time, so a seed gives one order.
///
/// As with NCCL, a join ends only when both sides are in it. It takes 250 ms, and a frame 1 ms.
final class SimulatedMesh {
  static final Duration JOIN = Duration.ofMillis(250);

  /// The pairs that have joined on both sides, and when the last did.
  record Result(int pairs, Duration time) {}

  private final VirtualTimeScheduler clock = VirtualTimeScheduler.create();
  private final Semaphore idle = new Semaphore(0);
  private final ArrayDeque<Runnable> ready = new ArrayDeque<>();
  private final List<End> ends = new ArrayList<>();
  private final Set<Integer> joining = ConcurrentHashMap.newKeySet();
  private final Set<Integer> stopped = ConcurrentHashMap.newKeySet();
  private @Nullable Throwable failure;
  private long lastMs;

  /// @param start when a rank comes, or null if it never does
  /// @param hasRounds whether a rank has the feature
  SimulatedMesh(
      int size, long seed, IntFunction<@Nullable Duration> start, IntPredicate hasRounds) {
    SplittableRandom random = new SplittableRandom(seed);
    List<Turns> turns = new ArrayList<>();
    for (int high = 0; high < size; high++) {
      turns.add(new Turns(clock));
      for (int low = 0; low < high; low++) {
        Duration first = start.apply(low);
        Duration second = start.apply(high);
        if (first == null || second == null) {
          continue;
        }
        Turns.Place place =
            hasRounds.test(low) && hasRounds.test(high)
                ? new Turns.Place(Turns.round(low, high, size), random.nextLong())
                : null;
        End leader = new End(low, turns.get(low), place);
        End follower = new End(high, turns.get(high), place);
        leader.other = follower;
        follower.other = leader;
        // Handshakes end in any order.
        long metMs = Math.max(first.toMillis(), second.toMillis()) + random.nextInt(500);
        for (End end : List.of(leader, follower)) {
          ends.add(end);
          after(metMs, () -> ready.add(() -> Thread.startVirtualThread(end::run)));
        }
      }
    }
  }

  /// The rank says nothing more from then on, and its connections stay open.
  void stop(int rank, Duration when) {
    after(when.toMillis(), () -> stopped.add(rank));
  }

  void kill(int rank, Duration when) {
    after(
        when.toMillis(), () -> ends.stream().filter(end -> end.rank == rank).forEach(End::hangUp));
  }

  Result run(Duration limit) {
    for (long ms = 0; ms < limit.toMillis(); ms++) {
      clock.advanceTimeBy(Duration.ofMillis(1));
      drain();
    }
    Result result =
        new Result(
            (int) ends.stream().filter(end -> end.joined && end.other.joined).count() / 2,
            Duration.ofMillis(lastMs));
    ends.forEach(End::hangUp);
    drain();
    if (failure != null) {
      throw new AssertionError(failure);
    }
    return result;
  }

  private void drain() {
    while (!ready.isEmpty()) {
      ready.remove().run();
      idle.acquireUninterruptibly();
    }
  }

  private void after(long ms, Runnable action) {
    var _ = clock.schedule(action, ms, TimeUnit.MILLISECONDS);
  }

  private final class End implements Turns.Dialogue {
    final int rank;
    final Turns turns;
    final Turns.@Nullable Place place;
    final ArrayDeque<Map<String, String>> heard = new ArrayDeque<>();
    Sinks.One<Boolean> input = Sinks.one();
    CompletableFuture<?> awaited = new CompletableFuture<>();
    End other = this;
    boolean lost;
    boolean joined;

    End(int rank, Turns turns, Turns.@Nullable Place place) {
      this.rank = rank;
      this.turns = turns;
      this.place = place;
    }

    void run() {
      try {
        if (place == null) {
          turns.takeLeaderFirst(rank < other.rank, this);
        } else {
          turns.takeInRounds(place, this);
        }
        join();
      } catch (Unavailable | RuntimeException | AssertionError e) {
        failure = lost && !(e instanceof AssertionError) ? failure : e;
      } finally {
        idle.release();
      }
    }

    private void join() {
      if (!joining.add(rank)) {
        throw new AssertionError("rank " + rank + " is in two joins");
      }
      try {
        var _ = swap(Map.of());
        awaitTurn(Mono.delay(JOIN, clock).thenReturn(true));
        joined = true;
        lastMs = clock.now(TimeUnit.MILLISECONDS);
      } finally {
        joining.remove(rank);
        turns.giveBack();
      }
    }

    void hangUp() {
      for (End end : List.of(this, other)) {
        end.lost = true;
        end.awaited.cancel(false);
      }
    }

    @Override
    public Fields swap(Map<String, String> own) {
      if (!stopped.contains(rank)) {
        after(
            1,
            () -> {
              other.heard.add(own);
              other.input.tryEmitValue(true);
            });
      }
      if (heard.isEmpty()) {
        input = Sinks.one();
        awaitTurn(input.asMono());
      }
      return new Fields(heard.remove());
    }

    @Override
    public void awaitTurn(Mono<Boolean> call) {
      awaited = call.toFuture();
      if (lost) {
        awaited.cancel(false);
      }
      Semaphore resumed = new Semaphore(0);
      var _ = awaited.whenComplete((_, _) -> ready.add(resumed::release));
      idle.release();
      resumed.acquireUninterruptibly();
      var _ = awaited.join();
    }
  }
}
