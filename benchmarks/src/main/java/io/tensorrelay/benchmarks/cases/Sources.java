package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;

/// Gives the timed phase its tensors. On the host each is written anew, since an unchanged source
/// would stay in the receiver's cache. On a GPU they are filled once, since a second busy process
/// there costs every transfer a context switch.
final class Sources implements AutoCloseable {
  private final Trial trial;
  private final Shape shape;
  private final List<Tensor> held = new ArrayList<>();

  Sources(Trial trial, long bytes) {
    this.trial = trial;
    this.shape = Shape.of(bytes);
    for (int i = 0; trial.rotates() && i < Payload.GPU_SOURCES; i++) {
      Tensor source = Payload.fill(allocate(), trial.key(0, i));
      held.add(
          trial.plan().kind() == Case.WRAPPED
              ? trial.relay().wrap(source.address(), DType.UINT8, shape, source::close)
              : source);
    }
  }

  private Tensor allocate() {
    return trial.relay().allocate(DType.UINT8, shape);
  }

  /// A stream's tensor with this number, which the caller closes.
  Tensor take(int stream, long transfer) {
    if (trial.rotates()) {
      return held.get((int) ((stream + transfer) % Payload.GPU_SOURCES)).retain();
    }
    long key = trial.key(stream, transfer);
    return allocate().write(memory -> Payload.stamp(memory, key));
  }

  /// The first stream's tensor with this number, which is valid until the next call.
  Tensor borrow(long transfer) {
    if (trial.rotates()) {
      return held.get((int) (transfer % Payload.GPU_SOURCES));
    }
    if (held.isEmpty()) {
      held.add(allocate());
    }
    long key = trial.key(0, transfer);
    return held.getFirst().write(memory -> Payload.stamp(memory, key));
  }

  @Override
  public void close() {
    held.forEach(Tensor::close);
  }
}
