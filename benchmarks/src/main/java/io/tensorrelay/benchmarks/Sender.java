package io.tensorrelay.benchmarks;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;

/// The sending side of a run.
final class Sender {
  private static final int CHECKED_TENSORS = 3;

  private Sender() {}

  static Figures run(Relay relay, Plan plan) {
    TensorStream checked = relay.stream(Plan.RECEIVER, Plan.CHECKED);
    for (int i = 0; i < CHECKED_TENSORS; i++) {
      try (Tensor tensor = relay.allocate(DType.UINT8, Shape.of(plan.bytes()))) {
        checked.put(Payload.fill(tensor, Receiver.checkedKey(plan, i))).block();
      }
    }
    checked.end().block();
    awaitVerdict(checked);

    List<TensorStream> streams =
        IntStream.range(0, plan.streams())
            .mapToObj(i -> relay.stream(Plan.RECEIVER, Plan.TIMED + i))
            .toList();
    try (Sources sources = new Sources(relay, plan)) {
      streams.forEach(stream -> stream.attributes().block());
      Recorder recorder = new Recorder(plan);
      Flux.range(0, streams.size())
          .flatMap(
              i ->
                  plan.kind() == Plan.Case.LATENCY
                      ? LatencyCase.run(streams.get(i), sources, recorder)
                      : StreamCase.run(streams.get(i), i, sources, recorder),
              streams.size())
          .blockLast();
      streams.forEach(Sender::awaitVerdict);
      return recorder.figures();
    }
  }

  private static void awaitVerdict(TensorStream stream) {
    if (!Receiver.VERDICT.equals(stream.closingAttributes().block())) {
      throw new IllegalStateException("the receiver left without checking " + stream.name());
    }
  }
}
