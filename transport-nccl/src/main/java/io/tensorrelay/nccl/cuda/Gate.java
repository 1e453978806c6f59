package io.tensorrelay.nccl.cuda;

import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongSupplier;

/// Keeps calls that wait for the whole GPU apart from kernels that wait for a peer. Thread-safe.
///
/// Freeing memory blocks while such a kernel runs, and can hold up the launch that the peer's own
/// kernel waits for. So a free takes the gate only when nothing is outstanding. Until then it has
/// no claim on the gate: the peer may need our next launch before the outstanding one can end.
///
/// A running free also holds up every copy, launch and event of the process, for as long as the
/// application's kernels take. A thread that must not block makes such *calls* only between frees.
///
/// Ending a communicator frees memory too, and cannot wait for the gate. It holds back only the
/// *leaders*, whose peer launches once it has heard of their launch. A free that began within such
/// a launch would wait for its kernel, and keep that word from going out.
public final class Gate {
  private static final long RETRY_NS = 100_000;
  // A leader's kernel may be queued behind the one that an ending is to stop.
  private static final long DRAIN_NS = 1_000_000_000;
  // An ending takes half a second, or may never return.
  private static final long HOLD_NS = 5_000_000_000L;
  private static final int ALL_CALLS = Integer.MAX_VALUE;

  /// Something that launches kernels which wait for a peer.
  public interface Launcher {
    /// Whether none is outstanding. It may become false only while the launcher has the gate.
    boolean isIdle();
  }

  private final Semaphore permit = new Semaphore(1);
  private final Set<Launcher> launchers = ConcurrentHashMap.newKeySet();
  private final Set<Launcher> leaders = ConcurrentHashMap.newKeySet();
  private final Queue<Long> endingsSinceNs = new ConcurrentLinkedQueue<>();
  private final Semaphore calls = new Semaphore(ALL_CALLS);
  private final LongSupplier clock;
  private volatile boolean leading;

  Gate(LongSupplier clock) {
    this.clock = clock;
  }

  /// Adds a launcher, busy or not, after any call that has the gate.
  public void add(Launcher launcher) {
    permit.acquireUninterruptibly();
    try {
      launchers.add(launcher);
    } finally {
      permit.release();
    }
  }

  /// Says that a launcher which was added is a leader.
  public void addLeader(Launcher launcher) {
    leaders.add(launcher);
  }

  public void remove(Launcher launcher) {
    launchers.remove(launcher);
  }

  /// Takes the gate for a launch, unless another thread has it.
  public boolean tryEnter() {
    return permit.tryAcquire();
  }

  /// As [#tryEnter()] for a leader, which is also refused while a communicator ends.
  public boolean tryLead() {
    if (!tryEnter()) {
      return false;
    }
    // Written before the endings are read, so that of this and an ending, one sees the other.
    leading = true;
    if (!endingsSinceNs.isEmpty()
        && endingsSinceNs.stream().anyMatch(sinceNs -> clock.getAsLong() - sinceNs < HOLD_NS)) {
      leave();
      return false;
    }
    return true;
  }

  /// Takes the gate for a launch, on a thread that may wait.
  public void enter() {
    permit.acquireUninterruptibly();
  }

  public void leave() {
    leading = false;
    permit.release();
  }

  /// Keeps frees out until [#endCalls()], unless one is running. Many may do so at once.
  public boolean tryBeginCalls() {
    return calls.tryAcquire();
  }

  public void endCalls() {
    calls.release();
  }

  /// Runs a call that ends a launcher's communicator, while the other leaders are idle.
  public void end(Launcher launcher, Runnable call) {
    leaders.remove(launcher);
    Long sinceNs = clock.getAsLong();
    endingsSinceNs.add(sinceNs);
    try {
      while ((leading || !leaders.stream().allMatch(Launcher::isIdle))
          && clock.getAsLong() - sinceNs < DRAIN_NS) {
        LockSupport.parkNanos(RETRY_NS);
      }
      call.run();
    } finally {
      endingsSinceNs.remove(sinceNs);
    }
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
      if (!isIdle() || !calls.tryAcquire(ALL_CALLS)) {
        return false;
      }
      try {
        action.run();
      } finally {
        calls.release(ALL_CALLS);
      }
      return true;
    } finally {
      permit.release();
    }
  }

  private boolean isIdle() {
    return launchers.stream().allMatch(Launcher::isIdle);
  }
}
