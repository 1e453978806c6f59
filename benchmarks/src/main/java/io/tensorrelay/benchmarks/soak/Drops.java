package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.ValueLayout;
import java.lang.ref.Reference;

/// Sends tensors whose handles neither side closes. They exceed the stream's receive budget, so the
/// last arrives only if the first have been reclaimed.
final class Drops {
  private Drops() {}

  static void run(Volley volley) throws InterruptedException {
    TensorStream stream = volley.open(Way.LANDED, StreamName.ANY);
    for (Shot shot : volley.shots) {
      Operation operation = shot.operation();
      Shape shape = Shape.of(operation.bytes());
      byte[] contents =
          volley
              .sender
              .scratch()
              .asSlice(shot.offset(), operation.bytes())
              .toArray(ValueLayout.JAVA_BYTE);
      // Nothing else is signed, so this cannot be mistaken for a real leak, nor hide one.
      Tensor tensor = volley.sender.relay().copyOf(DType.INT8, shape, contents);
      try (Tensor source = tensor.view(DType.UINT8, shape, 0)) {
        var _ = shot.follow(stream.put(source.named(operation.label())), false);
      }
      drop(tensor);
    }
    Activity.PUTS.count(volley.shots.size());
    volley.awaitOutcomes();
    Volley.end(stream);
  }

  /// Tells the coordinator, before the collector can, that this handle will stay open.
  static void drop(Tensor tensor) {
    try {
      Line.DROPPED.say(tensor);
    } finally {
      Reference.reachabilityFence(tensor);
    }
  }
}
