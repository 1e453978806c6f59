package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.reactive.engine.loop.Loop;
import java.util.Queue;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.LockSupport;
import org.jctools.queues.atomic.MpscUnboundedAtomicArrayQueue;

/// The thread that makes a group's native calls, in order. They may wait for a peer, which the loop
/// must never do.
///
/// So the loop's deadlines still fire while NCCL connects.
final class PostingThread implements Executor {
  private static final long SPIN_NS = 50_000;
  // Waking takes most of a millisecond, so it stays up for as long as a large collective runs.
  private static final long YIELD_NS = 30_000_000;

  private final Queue<Runnable> tasks = new MpscUnboundedAtomicArrayQueue<>(256);
  private final IdleStrategy strategy;
  private final Thread thread;
  private volatile boolean parked;
  private volatile boolean stopped;

  PostingThread(String name, IdleStrategy strategy) {
    this.strategy = strategy;
    this.thread = Thread.ofPlatform().name(name).daemon().unstarted(this::run);
  }

  void start() {
    thread.start();
  }

  @Override
  public void execute(Runnable task) {
    tasks.add(task);
    if (parked) {
      LockSupport.unpark(thread);
    }
  }

  /// Ends the thread behind the tasks so far.
  void stop() {
    execute(() -> stopped = true);
  }

  @SuppressWarnings("ThreadPriorityCheck") // Yielding lets the loop run if it shares this core.
  private void run() {
    long lastWorkNs = System.nanoTime();
    while (!stopped) {
      Runnable task = tasks.poll();
      if (task != null) {
        Loop.guarded(task);
        lastWorkNs = System.nanoTime();
        continue;
      }
      long idleNs = strategy == IdleStrategy.PARK ? YIELD_NS : System.nanoTime() - lastWorkNs;
      if (strategy == IdleStrategy.SPIN || idleNs < SPIN_NS) {
        Thread.onSpinWait();
      } else if (idleNs < YIELD_NS) {
        Thread.yield();
      } else {
        parked = true;
        if (tasks.isEmpty()) {
          LockSupport.park();
        }
        parked = false;
      }
    }
  }
}
