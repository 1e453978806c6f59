package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.internal.Storage;
import java.util.concurrent.Executor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;

/// Provokes a garbage collection when tensors are short, as the JDK does for direct buffers.
///
/// A handle that the application has lost is a few bytes of heap, so nothing else may ever make the
/// collector find it. Collections that find none come ever more rarely.
public final class Collector {
  private static final long MIN_GAP_NS = 250_000_000;
  private static final long MAX_GAP_NS = 4_000_000_000L;

  /// Once the gap is at its longest, collections that find nothing take this share of the time.
  private static final int IDLE_SHARE = 100;

  /// The JVM passes on what it has found on threads of its own, and says nothing when it is done.
  private static final long SETTLE_NS = 20_000_000;

  private static final Semaphore TURN = new Semaphore(1);
  private static volatile long dueNs = System.nanoTime();
  private static long gapNs;

  private Collector() {}

  /// Has a worker collect, if that is due. Never blocks.
  public static void provoke(Executor workers) {
    if (System.nanoTime() - dueNs >= 0 && TURN.tryAcquire()) {
      workers.execute(Collector::collectInTurn);
    }
  }

  /// Collects on this thread, if that is due, and returns whether a tensor was reclaimed.
  static boolean collect() {
    long before = Storage.reclaimed();
    TURN.acquireUninterruptibly();
    collectInTurn();
    return Storage.reclaimed() != before;
  }

  private static void collectInTurn() {
    try {
      long startNs = System.nanoTime();
      if (startNs - dueNs < 0) {
        return;
      }
      long before = Storage.reclaimed();
      System.gc();
      long pauseNs = System.nanoTime() - startNs;
      long seen;
      do {
        seen = Storage.reclaimed();
        LockSupport.parkNanos(SETTLE_NS);
      } while (Storage.reclaimed() != seen);
      gapNs =
          seen != before
              ? 0
              : Math.clamp(4 * gapNs, MIN_GAP_NS, Math.max(MAX_GAP_NS, IDLE_SHARE * pauseNs));
      dueNs = System.nanoTime() + gapNs;
    } finally {
      TURN.release();
    }
  }
}
