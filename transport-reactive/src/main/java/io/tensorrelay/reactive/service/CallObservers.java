package io.tensorrelay.reactive.service;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.service.CallResult;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import reactor.core.Disposable;

/// Whoever wants to hear how calls have ended. Thread-safe.
public final class CallObservers {
  private final List<Consumer<CallResult>> listeners = new CopyOnWriteArrayList<>();

  /// Calls `listener` on the loop, until the result is disposed.
  public Disposable add(Consumer<CallResult> listener) {
    listeners.add(listener);
    return () -> listeners.remove(listener);
  }

  public void report(CallResult result) {
    listeners.forEach(listener -> Loop.guarded(() -> listener.accept(result)));
  }
}
