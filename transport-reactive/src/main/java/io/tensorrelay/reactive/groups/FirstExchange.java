package io.tensorrelay.reactive.groups;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The checked first exchange. Its partners and tensors are those of AReaL's weight-update groups,
/// so that a Python rank can be on the other side.
final class FirstExchange {
  private static final Shape SHAPE = Shape.of(100);

  private FirstExchange() {}

  static Mono<Void> run(Group group, Group sidecar) {
    int rank = group.rank();
    int size = group.size();
    int half = size / 2;
    boolean ring = size % 2 == 1;
    int to = size == 1 ? -1 : ring ? (rank + 1) % size : rank - half;
    int from = size == 1 ? -1 : ring ? (rank + size - 1) % size : rank < half ? rank + half : -1;
    return Mono.using(
            () -> filled(group, rank),
            own ->
                Mono.using(
                    () -> filled(group, -1),
                    heard ->
                        group
                            .batch(batch -> {
                              if (from >= 0) {
                                batch.receive(heard, from);
                              }
                              if (to >= 0) {
                                batch.send(own, to);
                              }
                            })
                            .then(sidecar.barrier())
                            .then(
                                Mono.<Void>fromRunnable(() -> check(heard, rank, from))
                                    .subscribeOn(Schedulers.boundedElastic()))))
        .subscribeOn(Schedulers.boundedElastic());
  }

  private static Tensor filled(Group group, int value) {
    float[] values = new float[(int) SHAPE.elements()];
    Arrays.fill(values, (float) value);
    return group.allocate(DType.FLOAT32, SHAPE).copyFrom(values);
  }

  private static void check(Tensor heard, int rank, int from) {
    for (float value : heard.toFloatArray()) {
      if (value != (float) from) {
        throw new MismatchException(
            "in the first exchange, rank " + rank + " got " + value + " from rank " + from);
      }
    }
  }
}
