package io.tensorrelay.internal;

import io.tensorrelay.service.ServerCall;
import org.jspecify.annotations.Nullable;
import reactor.util.context.ContextView;

/// How a handler's call reaches the code that it runs.
public final class CallContext {
  /// For a blocking handler. A reactive one has it in its `Context`, under `ServerCall.class`.
  public static final ScopedValue<ServerCall> CURRENT = ScopedValue.newInstance();

  /// In a handler's `Context`. It keeps the call's place in its route while a thread outlives a
  /// cancel.
  public interface Slot {
    /// Returns what gives the place up.
    Runnable hold();
  }

  private CallContext() {}

  /// The call on whose behalf a subscriber with this context subscribes on this thread.
  public static @Nullable ServerCall find(ContextView context) {
    return context.getOrDefault(ServerCall.class, CURRENT.isBound() ? CURRENT.get() : null);
  }
}
