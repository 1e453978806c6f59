package io.tensorrelay.reactive.engine.loop;

import java.util.function.LongSupplier;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Logs the stack of a loop's thread that a callback is holding, since that delays heartbeats too.
final class Watchdog implements Runnable {
  /// The progress of a thread that is waiting for work.
  static final long RESTING = -1;

  private static final Logger LOG = Loggers.getLogger(Watchdog.class);
  private static final long PERIOD_MS = 1000;
  private static final int PERIODS = 2;

  private final Thread thread;
  private final LongSupplier progress;
  private long seen = RESTING;
  private int stuck;

  private Watchdog(Thread thread, LongSupplier progress) {
    this.thread = thread;
    this.progress = progress;
  }

  /// Watches a thread that has started, until it ends. It may wait for a lock.
  static void watch(Thread thread, LongSupplier progress) {
    new Watchdog(thread, progress).lookLater();
  }

  private void lookLater() {
    Alarms.after(PERIOD_MS, this);
  }

  @Override
  public void run() {
    if (!thread.isAlive()) {
      return;
    }
    Headroom.await();
    lookLater();
    long now = progress.getAsLong();
    stuck = now == seen && now != RESTING ? stuck + 1 : 0;
    seen = now;
    if (stuck == PERIODS) {
      Throwable where = new Throwable("where " + thread.getName() + " is");
      where.setStackTrace(thread.getStackTrace());
      LOG.warn(
          "{} has been held for {} ms, which stalls all its transfers. Move slow work off it with Discards.publishOn.",
          thread.getName(),
          PERIODS * PERIOD_MS,
          where);
    }
  }
}
