package io.tensorrelay.reactive.engine.receive;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// An element on its way to another thread. If its subscriber cancels before it is taken, it goes
/// back to its stream. Thread-safe.
public final class Claim<T> {
  private final Incoming incoming;
  private final Function<Incoming, T> maker;
  private final CompletableFuture<Void> settled = new CompletableFuture<>();
  private Runnable onOver = () -> {};

  Claim(Incoming incoming, Function<Incoming, T> maker) {
    this.incoming = incoming;
    this.maker = maker;
  }

  /// Sets what runs once it has gone back, or its taker has returned. Call it before it is shared.
  void onOver(Runnable action) {
    onOver = action;
  }

  /// Gives `taker` the element, unless that has gone back.
  public void handTo(Consumer<? super T> taker) {
    if (settled.complete(null)) {
      try {
        taker.accept(maker.apply(incoming));
      } finally {
        onOver.run();
      }
    }
  }

  /// The message, or null if it was taken.
  @Nullable Incoming recall() {
    if (!settled.complete(null)) {
      return null;
    }
    onOver.run();
    return incoming;
  }

  boolean isSettled() {
    return settled.isDone();
  }

  /// Runs `action` on `executor` once it has been taken or recalled.
  void whenSettled(Runnable action, Executor executor) {
    var _ = settled.thenRunAsync(action, executor);
  }
}
