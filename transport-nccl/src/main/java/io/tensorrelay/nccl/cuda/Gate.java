package io.tensorrelay.nccl.cuda;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;

/// Keeps calls that wait for the whole GPU apart from kernels that wait for a peer. Thread-safe.
///
/// Freeing memory blocks while such a kernel runs, and can hold up the launch that the peer's own
/// kernel waits for. So a free takes the gate only when nothing is outstanding. Until then it has
/// no claim on the gate: the peer may need our next launch before the outstanding one can end.
public final class Gate {
  private static final long RETRY_NS = 100_000;

  /// Something that launches kernels which wait for a peer.
  public interface Launcher {
    /// Whether none is outstanding. It may become false only while the launcher has the gate.
    boolean isIdle();
  }

  private final Semaphore permit = new Semaphore(1);
  private final Set<Launcher> launchers = ConcurrentHashMap.newKeySet();

  /// Adds a launcher, busy or not, after any call that has the gate.
  public void add(Launcher launcher) {
    permit.acquireUninterruptibly();
    try {
      launchers.add(launcher);
    } finally {
      permit.release();
    }
  }

  public void remove(Launcher launcher) {
    launchers.remove(launcher);
  }

  /// Takes the gate for a launch, unless another thread has it.
  public boolean tryEnter() {
    return permit.tryAcquire();
  }

  /// Takes the gate for a launch, on a thread that may wait.
  public void enter() {
    permit.acquireUninterruptibly();
  }

  public void leave() {
    permit.release();
  }

  /// Waits until every launcher is idle, and keeps them so while `action` runs.
  public void whenIdle(Runnable action) {
    while (!tryWhenIdle(action)) {
      LockSupport.parkNanos(RETRY_NS);
    }
  }

  private boolean tryWhenIdle(Runnable action) {
    if (!isIdle()) {
      return false;
    }
    permit.acquireUninterruptibly();
    try {
      if (!isIdle()) {
        return false;
      }
      action.run();
      return true;
    } finally {
      permit.release();
    }
  }

  private boolean isIdle() {
    return launchers.stream().allMatch(Launcher::isIdle);
  }
}
