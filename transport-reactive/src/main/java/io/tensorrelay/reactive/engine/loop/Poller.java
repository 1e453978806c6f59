package io.tensorrelay.reactive.engine.loop;

/// Something that the [Loop] gives a slice of time on every turn, unless it sleeps.
public interface Poller {
  /// Does a bounded amount of work, and returns how much.
  int poll();

  /// Whether something will finish without waking the loop.
  boolean isBusy();

  /// Whether a peer is expected to go on with a transfer soon. That will wake the loop.
  default boolean awaitsAnswer() {
    return false;
  }

  /// Whether its input comes from a socket, which must then be polled on every turn.
  default boolean readsSocket() {
    return false;
  }

  /// Returns true if it has nothing to do until its [Waker] is called, and has arranged for that.
  default boolean trySleep() {
    return false;
  }

  /// Whether a socket may wake it.
  default boolean hasSocket() {
    return false;
  }

  /// Asks to be woken for new work. Returns false if there is some already.
  default boolean prepareToPark() {
    return true;
  }

  /// Follows every [#prepareToPark()], and every sleep.
  default void unparked() {}

  /// The loop's work was cut off at an unknown point, so whatever is unfinished has to fail. It is
  /// called again if it throws.
  default void onFault(Throwable fault) {}
}
