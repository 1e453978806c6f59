package io.tensorrelay.reactive.engine.loop;

import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/// The process's one timer for short tasks that belong to no loop. Its thread runs for as long as
/// any relay does, so it is there when no other can be started.
final class Alarms {
  private static final long KEEP_ALIVE_MS = 2000;
  private static final ScheduledThreadPoolExecutor TIMER =
      new ScheduledThreadPoolExecutor(
          1, Thread.ofPlatform().name("tensor-relay-watchdog").daemon().factory());

  static {
    TIMER.setKeepAliveTime(KEEP_ALIVE_MS, TimeUnit.MILLISECONDS);
    TIMER.allowCoreThreadTimeOut(true);
  }

  private Alarms() {}

  /// It may wait for a lock.
  static void after(long delayMs, Runnable task) {
    var _ = TIMER.schedule(task, delayMs, TimeUnit.MILLISECONDS);
  }
}
