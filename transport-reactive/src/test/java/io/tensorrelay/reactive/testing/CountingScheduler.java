package io.tensorrelay.reactive.testing;

import java.util.ArrayDeque;
import java.util.Queue;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.scheduler.Scheduler;

/// Runs its tasks when told to, and counts the workers that are not disposed.
class CountingScheduler implements Scheduler {
  final Queue<Runnable> tasks = new ArrayDeque<>();
  int held;
  int mostHeld;

  void runAll() {
    while (!tasks.isEmpty()) {
      tasks.remove().run();
    }
  }

  @Override
  public Disposable schedule(Runnable task) {
    tasks.add(task);
    return Disposables.single();
  }

  @Override
  public Worker createWorker() {
    mostHeld = Math.max(mostHeld, ++held);
    return new Worker() {
      @Override
      public Disposable schedule(Runnable task) {
        return CountingScheduler.this.schedule(task);
      }

      @Override
      public void dispose() {
        held--;
      }
    };
  }
}
