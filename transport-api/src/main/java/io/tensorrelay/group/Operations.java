package io.tensorrelay.group;

import io.tensorrelay.group.Operation.Even;
import io.tensorrelay.group.Operation.Listed;
import io.tensorrelay.group.Operation.Rows;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.IntStream;
import java.util.stream.LongStream;

/// The operations of a group. Tensors are contiguous and on the group's device. [Collectives] says
/// what subscribing and cancelling do, who closes the tensors, and where signals come.
///
/// Every rank takes part in a collective, with the same operation, dtype and sizes. Shapes matter
/// only through their element counts, unless a method speaks of rows.
///
/// @param <R> a `Mono` on a [Group], and the batch itself on a [Batch]
public interface Operations<R> {
  /// The source of a receive that takes the first matching send of any rank.
  int ANY_SOURCE = -1;

  /// One operation. The other methods build it.
  R submit(Operation operation);

  /// Several operations as one NCCL group, so that they advance together.
  R submitAll(List<? extends Operation> operations);

  /// Fills every rank's tensor from the root's.
  default R broadcast(Tensor tensor, int root) {
    return submit(new Operation.Broadcast(tensor, root));
  }

  /// Combines all ranks' tensors into the root's. The others' stay as they are.
  default R reduce(Tensor tensor, ReduceOp op, int root) {
    return submit(new Operation.Reduce(tensor, op, root));
  }

  /// Combines all ranks' tensors, in place.
  default R allReduce(Tensor tensor, ReduceOp op) {
    return allReduce(tensor, tensor, op);
  }

  /// Combines all ranks' inputs into each rank's output.
  default R allReduce(Tensor input, Tensor output, ReduceOp op) {
    return submit(new Operation.AllReduce(input, output, op));
  }

  /// All-reduces several tensors in place, together.
  default R allReduceCoalesced(List<Tensor> tensors, ReduceOp op) {
    return submitAll(
        tensors.stream().map(tensor -> new Operation.AllReduce(tensor, tensor, op)).toList());
  }

  /// Joins all ranks' inputs in each rank's output. The input may be this rank's part of it.
  default R allGather(Tensor input, Tensor output) {
    return submit(new Operation.AllGather(input, new Even(output)));
  }

  /// Joins inputs of different sizes: rank `r` gives `rows[r]` rows of the output.
  default R allGather(Tensor input, Tensor output, long[] rows) {
    return submit(new Operation.AllGather(input, rows(output, rows)));
  }

  /// Puts rank `r`'s input into each rank's `outputs[r]`. Their sizes may differ.
  default R allGather(Tensor input, List<Tensor> outputs) {
    return submit(new Operation.AllGather(input, listed(outputs)));
  }

  /// All-gathers each input into its output, together.
  default R allGatherCoalesced(List<Tensor> inputs, List<Tensor> outputs) {
    return submitAll(
        zip(inputs, outputs, (input, output) -> new Operation.AllGather(input, new Even(output))));
  }

  /// Combines all ranks' inputs, and gives each rank its part. The output may be that part of the
  /// input.
  default R reduceScatter(Tensor input, Tensor output, ReduceOp op) {
    return submit(new Operation.ReduceScatter(new Even(input), output, op));
  }

  /// As the even form, but rank `r` gets `rows[r]` rows of the input.
  default R reduceScatter(Tensor input, long[] rows, Tensor output, ReduceOp op) {
    return submit(new Operation.ReduceScatter(rows(input, rows), output, op));
  }

  /// Combines all ranks' `inputs[r]` into rank `r`'s output. Their sizes may differ.
  default R reduceScatter(List<Tensor> inputs, Tensor output, ReduceOp op) {
    return submit(new Operation.ReduceScatter(listed(inputs), output, op));
  }

  /// Reduce-scatters each input into its output, together.
  default R reduceScatterCoalesced(List<Tensor> inputs, List<Tensor> outputs, ReduceOp op) {
    return submitAll(
        zip(inputs, outputs, (in, out) -> new Operation.ReduceScatter(new Even(in), out, op)));
  }

  /// Puts rank `r`'s input into the root's `outputs[r]`. The others give an empty list.
  default R gather(Tensor input, List<Tensor> outputs, int root) {
    return submit(new Operation.Gather(input, List.copyOf(outputs), root));
  }

  /// Puts the root's `inputs[r]` into rank `r`'s output. The others give an empty list.
  default R scatter(List<Tensor> inputs, Tensor output, int root) {
    return submit(new Operation.Scatter(List.copyOf(inputs), output, root));
  }

  /// Sends part `r` of the input to rank `r`, and fills part `r` of the output from it.
  default R allToAll(Tensor input, Tensor output) {
    return submit(new Operation.AllToAll(new Even(input), new Even(output)));
  }

  /// As the even form, with parts of these many rows.
  default R allToAll(Tensor input, long[] inputRows, Tensor output, long[] outputRows) {
    return submit(new Operation.AllToAll(rows(input, inputRows), rows(output, outputRows)));
  }

  /// As the even form, with a tensor for each part.
  default R allToAll(List<Tensor> inputs, List<Tensor> outputs) {
    return submit(new Operation.AllToAll(listed(inputs), listed(outputs)));
  }

  /// Finishes once every rank has reached it.
  default R barrier() {
    return submit(new Operation.Barrier());
  }

  /// Sends with tag 0.
  default R send(Tensor tensor, int peer) {
    return send(tensor, peer, 0);
  }

  /// Sends to the peer's earliest receive with this tag. Only TensorRelay ranks know tags.
  default R send(Tensor tensor, int peer, int tag) {
    return submit(new Operation.Send(tensor, peer, tag));
  }

  /// Receives with tag 0.
  default R receive(Tensor tensor, int peer) {
    return receive(tensor, peer, 0);
  }

  /// Fills the tensor from the peer's earliest send with this tag.
  default R receive(Tensor tensor, int peer, int tag) {
    return submit(new Operation.Receive(tensor, peer, tag));
  }

  private static Rows rows(Tensor whole, long[] rows) {
    return new Rows(whole, LongStream.of(rows).boxed().toList());
  }

  private static Listed listed(List<Tensor> tensors) {
    return new Listed(List.copyOf(tensors));
  }

  private static List<Operation> zip(
      List<Tensor> inputs, List<Tensor> outputs, BiFunction<Tensor, Tensor, Operation> pair) {
    if (inputs.size() != outputs.size()) {
      throw new IllegalArgumentException(
          inputs.size() + " inputs need as many outputs, not " + outputs.size());
    }
    return IntStream.range(0, inputs.size())
        .mapToObj(i -> pair.apply(inputs.get(i), outputs.get(i)))
        .toList();
  }
}
