package io.tensorrelay.reactive.engine.receive;

import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;


/// An element on its way to another thread. If its subscriber cancels before it is taken, it goes
/// back to its stream. Thread-safe.
public final class Claim<T> {
  private final Incoming incoming;
  private final Function<Incoming, T> maker;
  private final AtomicBoolean settled = new AtomicBoolean();

  Claim(Incoming incoming, Function<Incoming, T> maker) {
    this.incoming = incoming;
    this.maker = maker;
  }

  /// The element, or null if it has gone back.
  public @Nullable T take() {
    return settled.getAndSet(true) ? null : maker.apply(incoming);
  }

  /// The message, or null if it was taken.
  @Nullable Incoming recall() {
    return settled.getAndSet(true) ? null : incoming;
  }

  boolean isSettled() {
    return settled.get();
  }
}
