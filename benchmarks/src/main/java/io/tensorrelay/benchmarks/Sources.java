package io.tensorrelay.benchmarks;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;

/// Gives the timed phase its tensors. On the host each is written anew, since an unchanged source
/// would stay in the receiver's cache. On a GPU they are filled once, since a second busy process
/// there costs every transfer a context switch.
final class Sources implements AutoCloseable {
  private final Relay relay;
  private final Plan plan;
  private final Shape shape;
  private final List<Tensor> filled = new ArrayList<>();

  Sources(Relay relay, Plan plan) {
    this.relay = relay;
    this.plan = plan;
    this.shape = Shape.of(plan.bytes());
    for (int i = 0; relay.device().isGpu() && i < Payload.GPU_SOURCES; i++) {
      filled.add(Payload.fill(relay.allocate(DType.UINT8, shape), Payload.key(plan, 0, i, true)));
    }
  }

  /// A stream's tensor with this number, which the caller closes.
  Tensor next(int stream, long transfer) {
    if (!filled.isEmpty()) {
      return filled.get((int) ((stream + transfer) % Payload.GPU_SOURCES)).retain();
    }
    Tensor tensor = relay.allocate(DType.UINT8, shape);
    Payload.stamp(tensor.segment(), Payload.key(plan, stream, transfer, false));
    return tensor;
  }

  @Override
  public void close() {
    filled.forEach(Tensor::close);
  }
}
