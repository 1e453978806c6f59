package io.tensorrelay.reactive.loop;

import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/// Runs a relay's blocking work off its loop. Tasks never queue behind each other, because a native
/// call may hang for good. Thread-safe.
public final class Workers implements Executor {
  private static final ThreadFactory FACTORY =
      Thread.ofPlatform().name("tensor-relay-worker-", 0).daemon().factory();

  /// A daemon platform thread for each task. Tasks are rare, and a pool's lock could park a loop.
  public static final Executor THREADS = task -> FACTORY.newThread(task).start();

  private final Executor executor;
  private int running;

  public Workers(Executor executor) {
    this.executor = executor;
  }

  @Override
  public void execute(Runnable task) {
    count(1);
    try {
      executor.execute(() -> {
        try {
          Loop.guarded(task);
        } finally {
          count(-1);
        }
      });
    } catch (RuntimeException | Error refused) {
      count(-1);
      throw refused;
    }
  }

  /// An executor whose tasks run here one at a time, in order.
  public Executor serial() {
    Queue<Runnable> tasks = new ConcurrentLinkedQueue<>();
    AtomicInteger pending = new AtomicInteger();
    return task -> {
      tasks.add(task);
      if (pending.getAndIncrement() == 0) {
        execute(() -> {
          do {
            Loop.guarded(tasks.remove());
          } while (pending.decrementAndGet() > 0);
        });
      }
    };
  }

  /// Blocks until no task is running, or for `limit`. An interrupt ends the wait, and stays set.
  public synchronized void awaitIdle(Duration limit) {
    long deadlineNs = System.nanoTime() + limit.toNanos();
    try {
      for (long leftNs; running > 0 && (leftNs = deadlineNs - System.nanoTime()) > 0; ) {
        TimeUnit.NANOSECONDS.timedWait(this, leftNs);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private synchronized void count(int change) {
    running += change;
    notifyAll();
  }
}
