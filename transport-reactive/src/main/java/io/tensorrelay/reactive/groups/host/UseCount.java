package io.tensorrelay.reactive.groups.host;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/// Counts what may still touch the memory of posted calls, so that an abort can wait for it.
/// Thread-safe.
final class UseCount {
  private static final int ENDED = 1 << 30;

  private final AtomicInteger state = new AtomicInteger();
  private final CompletableFuture<Void> released = new CompletableFuture<>();

  /// The span as bytes, with leases of its own beside those of its operation.
  Tensor view(Span span) {
    take();
    return Tensors.in(span, TensorSpec.of(DType.UINT8, Shape.of(span.bytes())), this::give);
  }

  void during(Runnable action) {
    take();
    try {
      action.run();
    } finally {
      give();
    }
  }

  /// Runs `action` once [#end()] has seen all holds end.
  void afterEnd(Runnable action) {
    var _ = released.thenRun(action);
  }

  private void take() {
    if (state.incrementAndGet() >= ENDED) {
      give();
      throw new RelayClosedException("the group has ended", Arrival.NO);
    }
  }

  private void give() {
    if (state.decrementAndGet() == ENDED) {
      released.complete(null);
    }
  }

  /// Allows no more, and blocks until those so far have ended. Call it once.
  void end() {
    state.addAndGet(ENDED + 1);
    give();
    released.join();
  }
}
