package io.tensorrelay.group;

import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Tensor;
import java.util.List;

/// One rank's part in an operation of a group. [Operations] makes them, and says what each does.
public sealed interface Operation {
  /// See [Operations#broadcast].
  record Broadcast(Tensor tensor, int root) implements Operation {}

  /// See [Operations#reduce].
  record Reduce(Tensor tensor, ReduceOp op, int root) implements Operation {}

  /// See [Operations#allReduce(Tensor, Tensor, ReduceOp)].
  record AllReduce(Tensor input, Tensor output, ReduceOp op) implements Operation {}

  /// See [Operations#allGather(Tensor, Tensor)].
  record AllGather(Tensor input, Parts output) implements Operation {}

  /// See [Operations#reduceScatter(Tensor, Tensor, ReduceOp)].
  record ReduceScatter(Parts input, Tensor output, ReduceOp op) implements Operation {}

  /// See [Operations#gather].
  record Gather(Tensor input, List<Tensor> outputs, int root) implements Operation {}

  /// See [Operations#scatter].
  record Scatter(List<Tensor> inputs, Tensor output, int root) implements Operation {}

  /// See [Operations#allToAll(Tensor, Tensor)].
  record AllToAll(Parts input, Parts output) implements Operation {}

  /// See [Operations#barrier].
  record Barrier() implements Operation {}

  /// See [Operations#send(Tensor, int, int)].
  record Send(Tensor tensor, int peer, int tag) implements Operation {}

  /// See [Operations#receive(Tensor, int, int)].
  record Receive(Tensor tensor, int peer, int tag) implements Operation {}

  /// Memory that holds one part for each rank, in rank order.
  sealed interface Parts {}

  /// A tensor cut into parts of one size.
  record Even(Tensor whole) implements Parts {}

  /// A tensor cut along its first dimension into parts of these many rows.
  record Rows(Tensor whole, List<Long> rows) implements Parts {}

  /// A tensor for each rank.
  record Listed(List<Tensor> tensors) implements Parts {}
}
