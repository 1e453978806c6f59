package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;

/// One copy that the [Copier] has been given.
final class Copy {
  final Span to;
  final Span from;
  final CopyListener listener;
  long copied;
  long ticket;
  @Nullable Cause failure;

  Copy(Span to, Span from, CopyListener listener) {
    this.to = to;
    this.from = from;
    this.listener = listener;
    if (from.region() instanceof CountedRegion counted) {
      counted.retain();
    }
  }

  boolean usesGpu() {
    return to.isOnGpu() || from.isOnGpu();
  }

  void fail(RuntimeException e) {
    failure = arrival -> new NativeFailureException("a copy failed: " + e.getMessage(), arrival, e);
  }

  void finish() {
    if (from.region() instanceof CountedRegion counted) {
      counted.release();
    }
    try {
      listener.onCopied(failure);
    } catch (Throwable e) {
      listener.onThrown(e);
    }
  }
}
