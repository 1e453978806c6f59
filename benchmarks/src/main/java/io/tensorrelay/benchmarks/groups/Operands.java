package io.tensorrelay.benchmarks.groups;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;

/// The tensors of one rank in one trial, and what its result must be. The plan's size is the
/// result's, cut down to whole floats for each rank. Inputs are taken in turn.
final class Operands implements AutoCloseable {
  private final Group group;
  private final Plan plan;
  private final int root;
  private final int part;
  private final List<Tensor> inputs;
  private final Tensor output;
  private int turn;

  Operands(Group group, Plan plan) {
    this.group = group;
    this.plan = plan;
    // Not rank 0, which keeps the time: a root may finish before its data has arrived.
    this.root = group.size() - 1;
    this.part = Math.toIntExact(plan.bytes() / Float.BYTES / group.size());
    int count = part * group.size();
    this.inputs =
        IntStream.range(0, Payload.GPU_SOURCES)
            .mapToObj(source -> filled(plan.kind() == Case.ALL_GATHER ? part : count, source))
            .toList();
    this.output = group.allocate(DType.FLOAT32, Shape.of(count)).copyFrom(new float[count]);
  }

  private Tensor filled(int count, int source) {
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = value(group.rank(), source, i);
    }
    return group.allocate(DType.FLOAT32, Shape.of(count)).copyFrom(values);
  }

  private float value(int rank, int source, int index) {
    return 1 + Math.floorMod(plan.seed(), 100) + 64 * source + rank + index % 61;
  }

  Mono<Void> next() {
    turn = (turn + 1) % inputs.size();
    Tensor input = inputs.get(turn);
    return switch (plan.kind()) {
      case ALL_REDUCE -> group.allReduce(input, output, ReduceOp.SUM);
      case BROADCAST -> group.broadcast(result(), root);
      case ALL_GATHER -> group.allGather(input, output);
      case ALL_TO_ALL -> group.allToAll(input, output);
      default -> throw new IllegalArgumentException(plan.kind() + " is no collective");
    };
  }

  private Tensor result() {
    return plan.kind() == Case.BROADCAST && group.rank() == root ? inputs.get(turn) : output;
  }

  /// Compares every element of the latest result. It blocks.
  void check() {
    float[] values = result().toFloatArray();
    for (int i = 0; i < values.length; i++) {
      if (values[i] != expected(i)) {
        throw new IllegalStateException("wrong data at element " + i + " on rank " + group.rank());
      }
    }
  }

  private float expected(int index) {
    return switch (plan.kind()) {
      case BROADCAST -> value(root, turn, index);
      case ALL_GATHER -> value(index / part, turn, index % part);
      case ALL_TO_ALL -> value(index / part, turn, group.rank() * part + index % part);
      default -> {
        float sum = 0;
        for (int rank = 0; rank < group.size(); rank++) {
          sum += value(rank, turn, index);
        }
        yield sum;
      }
    };
  }

  @Override
  public void close() {
    inputs.forEach(Tensor::close);
    output.close();
  }
}
