package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.reactive.engine.wire.Cause;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Hears, on the loop, that some bytes have been moved and the memory on both ends is free again.
public interface CopyListener {
  /// Whether nobody wants the bytes any more, so that work not yet started may be skipped.
  boolean isAbandoned();

  /// Called exactly once. `failure` is null on success, and also if work was skipped.
  void onCopied(@Nullable Cause failure);

  /// [#onCopied] has thrown. Links share the copier, so the one that polled it is not to blame.
  void onThrown(Throwable thrown);

  /// A step on the way to `next`, which is abandoned when that is.
  static CopyListener before(CopyListener next, Consumer<@Nullable Cause> step) {
    return new CopyListener() {
      @Override
      public boolean isAbandoned() {
        return next.isAbandoned();
      }

      @Override
      public void onCopied(@Nullable Cause failure) {
        step.accept(failure);
      }

      @Override
      public void onThrown(Throwable thrown) {
        next.onThrown(thrown);
      }
    };
  }
}
