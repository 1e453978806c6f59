package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;

/// A relay, and the arena in which the sources of its puts lie.
///
/// @param scratch host memory of the arena's size, from which it is written
record Sender(Relay relay, Plan plan, Tensor arena, MemorySegment scratch) {
  /// What sources are overwritten with.
  static final byte POISON = (byte) 0xEE;

  /// Carries out an order, and returns each operation's [Outcome] and receiver.
  String run(Order order) throws InterruptedException {
    if (order.drill() == Drill.MIXED) {
      return new Round(this, order).run();
    }
    Volley volley = new Volley(this, order);
    switch (order.drill()) {
      case KEYED_RETRY, SAFE_RETRY -> Retries.run(volley, order.drill() == Drill.KEYED_RETRY);
      case SEND_WHOLE, SEND_FAIL, SEND_CANCEL -> Sends.run(volley, order.drill());
      case ASYNC_COPY -> AsyncCopies.run(volley);
      case LEND -> Loans.run(volley);
      case DROP_HANDLES -> Drops.run(volley);
      default -> Revocations.run(volley, order.drill());
    }
    return volley.report();
  }

  /// A handle on an operation's bytes, with its label.
  Tensor source(Operation operation, long offset) {
    return arena.view(DType.UINT8, Shape.of(operation.bytes()), offset).named(operation.label());
  }

  void upload(long offset, long bytes) {
    try (Tensor part = arena.view(DType.UINT8, Shape.of(bytes), offset)) {
      part.copyFrom(scratch.asSlice(offset, bytes));
    }
  }
}
