package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;

/// One member's part in the collectives, sends and receives of a group.
final class GroupSteps {
  private static final int TAG = 7;

  private final Group group;
  private final int rank;

  GroupSteps(Group group) {
    this.group = group;
    this.rank = group.rank();
  }

  void allReduce(Step step) {
    int[] sum = new int[step.length];
    for (int member = 0; member < group.size(); member++) {
      int[] values = step.values(member);
      Arrays.setAll(sum, i -> sum[i] + values[i]);
    }
    try (Tensor tensor = holding(step.filled(-1))) {
      // The reduction has to wait for the copy.
      step.await(
          Mono.when(
              tensor.copyFromAsync(MemorySegment.ofArray(step.values(rank))),
              group.allReduce(tensor, ReduceOp.SUM)));
      step.expect("the all-reduce", tensor.toIntArray(), sum);
    }
  }

  void allGather(Step step) {
    int[] all =
        IntStream.range(0, group.size())
            .flatMap(member -> IntStream.of(step.values(member)))
            .toArray();
    try (Tensor input = holding(step.values(rank));
        Tensor output = group.allocate(DType.INT32, Shape.of(all.length))) {
      step.await(group.allGather(input, output));
      step.expect("the all-gather", output.toIntArray(), all);
    }
  }

  /// Passes a message round the ring. A receive that times out must not swallow it.
  void send(Step step) {
    try (Tensor out = holding(step.values(rank));
        Tensor in = holding(step.filled(-1))) {
      Mono<Void> receive =
          group
              .within(Operation.tightTimeout(step.random))
              .receive(in, Step.previous(rank), TAG)
              .onErrorResume(
                  error -> error instanceof RelayTimeoutException,
                  _ -> {
                    Activity.GROUP_RECEIVE_RETRIES.count();
                    return group.receive(in, Step.previous(rank), TAG);
                  });
      step.await(Mono.when(receive, group.send(out, Step.next(rank), TAG)));
      step.expect("the message", in.toIntArray(), step.values(Step.previous(rank)));
    }
  }

  /// The root cancels a send. A second one tells the receiver that no more will come.
  void cancelSend(Step step) {
    int[] last = step.filled(-2);
    try (Tensor tensor = holding(step.values(rank));
        Tensor second = holding(last)) {
      if (rank == step.root) {
        step.cancelAndOverwrite(group.send(tensor, Step.next(rank), TAG), tensor);
        step.await(group.send(second, Step.next(rank), TAG));
      } else if (rank == Step.next(step.root)) {
        step.await(group.receive(tensor, step.root, TAG));
        int[] first = tensor.toIntArray();
        if (!Arrays.equals(first, last)) {
          step.expect("the cancelled send", first, step.values(step.root));
          step.await(group.receive(tensor, step.root, TAG));
          step.expect("the send behind a cancelled one", tensor.toIntArray(), last);
        }
      }
    }
  }

  /// The root cancels a broadcast. The others all get its old bytes, or all fail.
  void cancelBroadcast(Step step) {
    boolean arrived = false;
    try (Tensor tensor = holding(step.values(rank))) {
      if (rank == step.root) {
        step.cancelAndOverwrite(group.broadcast(tensor, step.root), tensor);
      } else if (step.succeeds(group.broadcast(tensor, step.root), PeerCancelledException.class)) {
        arrived = true;
        step.expect("the cancelled broadcast", tensor.toIntArray(), step.values(step.root));
      }
    }
    try (Tensor votes = holding(new int[] {arrived ? 1 : 0})) {
      step.await(group.allReduce(votes, ReduceOp.SUM));
      if (votes.toIntArray()[0] % (group.size() - 1) != 0) {
        step.wrong("the cancelled broadcast succeeded on some ranks only");
      }
    }
  }

  /// The root's argument is bad, and it goes on. The others must not be paired with its next step.
  void refuse(Step step) {
    try (Tensor four = holding(new int[4]);
        Tensor two = rank == step.root ? four.strided(Shape.of(2), 2) : four.slice(0, 2)) {
      if (step.succeeds(
          group.allReduce(two, ReduceOp.SUM),
          rank == step.root ? IllegalArgumentException.class : PeerCancelledException.class)) {
        step.wrong("an all-reduce succeeded that rank " + step.root + " had to refuse");
      }
    }
  }

  private Tensor holding(int[] values) {
    try (Tensor tensor = group.allocate(DType.INT32, Shape.of(values.length))) {
      return tensor.copyFrom(values).retain();
    }
  }
}
