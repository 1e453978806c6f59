package io.tensorrelay.reactive.testing;

import io.tensorrelay.reactive.engine.loop.Loop;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// Turns several loops on whichever thread gives one of them work, until all are quiet.
///
/// Time comes from `Schedulers.parallel()` as it is at each moment, so it is virtual while a
/// `StepVerifier.withVirtualTime` runs.
final class InlineDriver {
  /// Bounded, since the alarm's thread may come to need a lock that the caller holds.
  private static final long ALARM_WAIT_NS = 1_000_000_000;

  private final List<Loop> loops = new CopyOnWriteArrayList<>();
  private final Set<Loop> paused = ConcurrentHashMap.newKeySet();
  private final AtomicInteger wakes = new AtomicInteger();
  private final AtomicInteger alarmsRinging = new AtomicInteger();
  private volatile @Nullable Thread driver;

  // For whichever thread is driving.
  private Scheduler scheduler = Schedulers.parallel();
  private long schedulerNs = scheduler.now(TimeUnit.NANOSECONDS);
  private long elapsedNs;
  private Disposable alarm = Disposables.disposed();

  Loop newLoop() {
    Loop loop = new Loop(this::readClock, this::wake, Loop.QUIET_NS);
    loops.add(loop);
    return loop;
  }

  void pause(Loop loop) {
    paused.add(loop);
  }

  void resume(Loop loop) {
    paused.remove(loop);
    wake();
  }

  /// Drives. If an alarm's thread is at it, waits for that, so that the caller sees its effects.
  private void wake() {
    if (tryDrive() || Thread.currentThread().equals(driver)) {
      return;
    }
    long startNs = System.nanoTime();
    while (alarmsRinging.get() > 0 && System.nanoTime() - startNs < ALARM_WAIT_NS) {
      LockSupport.parkNanos(50_000);
    }
  }

  private void onAlarm() {
    alarmsRinging.incrementAndGet();
    try {
      var _ = tryDrive();
    } finally {
      alarmsRinging.decrementAndGet();
    }
  }

  /// Returns false if the work was left to a thread that is driving already.
  private boolean tryDrive() {
    if (wakes.getAndIncrement() != 0) {
      return false;
    }
    int missed = 1;
    do {
      driver = Thread.currentThread();
      // Two quiet rounds, since writing a frame is no work until the other side has read it.
      for (int quiet = 0; quiet < 2; ) {
        quiet = turnAll() == 0 ? quiet + 1 : 0;
      }
      setAlarm();
      driver = null;
      missed = wakes.addAndGet(-missed);
    } while (missed != 0);
    return true;
  }

  private int turnAll() {
    int work = 0;
    for (Loop loop : loops) {
      work += paused.contains(loop) ? 0 : loop.turn();
    }
    return work;
  }

  /// Adds up each scheduler's own progress, since their clocks have different origins.
  private synchronized long readClock() {
    Scheduler current = Schedulers.parallel();
    long nowNs = current.now(TimeUnit.NANOSECONDS);
    elapsedNs += current.equals(scheduler) ? nowNs - schedulerNs : 0;
    scheduler = current;
    schedulerNs = nowNs;
    return elapsedNs;
  }

  private void setAlarm() {
    alarm.dispose();
    long delayNs =
        loops.stream()
            .filter(loop -> !paused.contains(loop))
            .mapToLong(Loop::untilNextDeadlineNs)
            .min()
            .orElse(Long.MAX_VALUE);
    if (delayNs != Long.MAX_VALUE && !scheduler.isDisposed()) {
      // Through a flag, since disposing a task that is running would interrupt the driver.
      AtomicBoolean ringing = new AtomicBoolean();
      Disposable task =
          scheduler.schedule(
              () -> {
                if (ringing.compareAndSet(false, true)) {
                  onAlarm();
                }
              },
              delayNs,
              TimeUnit.NANOSECONDS);
      alarm =
          () -> {
            if (ringing.compareAndSet(false, true)) {
              task.dispose();
            }
          };
    }
  }
}
