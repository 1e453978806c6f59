package io.tensorrelay.reactive.callbacks;

import io.tensorrelay.reactive.engine.loop.Loop;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.function.Function;
import reactor.core.Disposable;
import reactor.core.scheduler.Scheduler;

/// The application's callback scheduler, which loses no signal when it is disposed.
///
/// A disposed scheduler drops the tasks that it has taken. This remembers them until they start.
final class LosslessScheduler implements Scheduler {
  private final Scheduler scheduler;
  private final Set<Task> waiting = ConcurrentHashMap.newKeySet();

  LosslessScheduler(Scheduler scheduler) {
    this.scheduler = scheduler;
  }

  @Override
  public Disposable schedule(Runnable action) {
    return new Task(action).submit(scheduler::schedule);
  }

  /// A worker for one task at a time, which is all that the relay gives it.
  @Override
  public Worker createWorker() {
    Worker worker = scheduler.createWorker();
    return new Worker() {
      private volatile Task latest = new Task(() -> {});

      @Override
      public Disposable schedule(Runnable action) {
        Task task = new Task(action);
        latest = task;
        return task.submit(worker::schedule);
      }

      @Override
      public void dispose() {
        waiting.remove(latest);
        worker.dispose();
      }
    };
  }

  /// If the scheduler has been disposed, runs what it has dropped on `workers`.
  void rescue(Executor workers) {
    if (!waiting.isEmpty() && scheduler.isDisposed()) {
      workers.execute(() -> waiting.forEach(task -> Loop.guarded(task)));
    }
  }

  private final class Task implements Runnable {
    private final Runnable action;

    Task(Runnable action) {
      this.action = action;
    }

    Disposable submit(Function<Runnable, Disposable> executor) {
      waiting.add(this);
      Disposable scheduled;
      try {
        scheduled = executor.apply(this);
      } catch (RuntimeException | Error refused) {
        // Unless it has been rescued meanwhile, its caller deals with the refusal.
        if (waiting.remove(this)) {
          throw refused;
        }
        return () -> {};
      }
      return () -> {
        waiting.remove(this);
        scheduled.dispose();
      };
    }

    @Override
    public void run() {
      if (waiting.remove(this)) {
        action.run();
      }
    }
  }
}
