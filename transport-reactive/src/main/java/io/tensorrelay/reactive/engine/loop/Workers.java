package io.tensorrelay.reactive.engine.loop;

import java.time.Duration;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/// Runs a relay's blocking work off its loop. Tasks never queue behind each other, because a native
/// call may hang for good. One for which no thread can be had starts when there is one.
/// Thread-safe.
public final class Workers implements Executor {
  private static final long RETRY_MS = 20;
  private static final ThreadFactory FACTORY =
      Thread.ofPlatform().name("tensor-relay-worker-", 0).daemon().factory();

  /// A daemon platform thread for each task. Tasks are rare, and a pool's lock could park a loop.
  public static final Executor THREADS =
      task -> startPatiently(next -> FACTORY.newThread(next).start(), task);

  private final Executor executor;
  private final Executor hostMemory = serial();
  private final Executor deviceMemory = serial();
  private int running;

  public Workers(Executor executor) {
    this.executor = executor;
  }

  @Override
  public void execute(Runnable task) {
    Runnable counted =
        () -> {
          try {
            run(task);
          } finally {
            count(-1);
          }
        };
    count(1);
    startPatiently(executor, counted);
  }

  /// Where memory is freed or unmapped, which happens for many slabs at once. What needs the GPU
  /// has a line of its own, since it waits for the GPU's work.
  public Executor freeing(boolean needsGpu) {
    return needsGpu ? deviceMemory : hostMemory;
  }

  /// An executor whose tasks run here one at a time, in order.
  public Executor serial() {
    Queue<Runnable> tasks = new ConcurrentLinkedQueue<>();
    AtomicInteger pending = new AtomicInteger();
    Runnable drain =
        () -> {
          do {
            run(tasks.remove());
          } while (pending.decrementAndGet() > 0);
        };
    return task -> {
      tasks.add(task);
      if (pending.getAndIncrement() == 0) {
        execute(drain);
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

  private static void run(Runnable task) {
    Headroom.await();
    Loop.guarded(task);
  }

  private static void startPatiently(Executor executor, Runnable task) {
    try {
      executor.execute(task);
    } catch (OutOfMemoryError noThread) {
      Alarms.after(RETRY_MS, () -> startPatiently(executor, task));
    }
  }

  private synchronized void count(int change) {
    running += change;
    notifyAll();
  }
}
