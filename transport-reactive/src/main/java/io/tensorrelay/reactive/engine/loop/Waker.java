package io.tensorrelay.reactive.engine.loop;

import java.util.function.Consumer;

/// A poller's place on its [Loop], which visits it only while it is awake. For the loop's thread.
public final class Waker {
  private final Poller poller;
  private final Consumer<Waker> onWake;
  private long lastWorkNs;
  private boolean awake;
  private boolean closed;

  Waker(Poller poller, long nowNs, Consumer<Waker> onWake) {
    this.poller = poller;
    this.lastWorkNs = nowNs;
    this.onWake = onWake;
  }

  /// Has the poller visited from this turn on.
  public void wake() {
    if (!awake && !closed) {
      onWake.accept(this);
      awake = true;
      poller.unparked();
    }
  }

  Poller poller() {
    return poller;
  }

  int poll(long nowNs) {
    int work = closed ? 0 : poller.poll();
    lastWorkNs = work > 0 ? nowNs : lastWorkNs;
    return work;
  }

  /// Returns whether it needs no visit until it is woken.
  boolean trySleep(long nowNs, long quietNs) {
    awake = !closed && (nowNs - lastWorkNs < quietNs || !poller.trySleep());
    return !awake;
  }

  boolean isClosed() {
    return closed;
  }

  void close() {
    closed = true;
  }
}
