package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import reactor.core.publisher.Mono;

/// One member's part in the puts, gets and waits on a symmetric memory.
///
/// A buffer has a slot for the previous rank to write, one for this rank's own data, and a signal
/// for each step.
final class SymmetricSteps {
  private static final long INBOX = 0;
  private static final long OWN = (long) Integer.BYTES * Step.MAX_LENGTH;
  private static final long SIGNALS = 2 * OWN;

  private final SymmetricMemory memory;
  private final int rank;
  private final int firstId;

  SymmetricSteps(SymmetricMemory memory, int firstId) {
    this.memory = memory;
    this.rank = memory.rank();
    this.firstId = firstId;
  }

  static long bytesFor(int steps) {
    return SIGNALS + (long) Integer.BYTES * steps;
  }

  /// Who sees the signal must see the bytes.
  void put(Step step) {
    try (Tensor source = slot(step, OWN).copyFrom(step.values(rank));
        Tensor inbox = slot(step, INBOX)) {
      step.await(memory.put(source, INBOX, signal(step, Step.next(rank)), 1));
      step.await(memory.await(List.of(signal(step, rank)), 1));
      step.expect("the symmetric put", inbox.toIntArray(), step.values(Step.previous(rank)));
    }
    step.await(memory.barrier());
  }

  void get(Step step) {
    try (Tensor _ = slot(step, OWN).copyFrom(step.values(rank));
        Tensor inbox = slot(step, INBOX)) {
      step.await(memory.barrier());
      step.await(memory.get(Step.next(rank), OWN, inbox));
      step.expect("the symmetric get", inbox.toIntArray(), step.values(Step.next(rank)));
    }
    step.await(memory.barrier());
  }

  /// A put that was cancelled either gives no signal, or has delivered the old bytes.
  void cancelPut(Step step) {
    try (Tensor source = slot(step, OWN).copyFrom(step.values(rank));
        Tensor inbox = slot(step, INBOX);
        Tensor word = memory.view(rank, DType.INT32, Shape.of(1), signal(step, rank).offset())) {
      step.cancelAndOverwrite(memory.put(source, INBOX, signal(step, Step.next(rank)), 1), source);
      step.await(source.released());
      step.await(memory.barrier());
      if (word.toIntArray()[0] != 0) {
        step.expect(
            "the cancelled symmetric put", inbox.toIntArray(), step.values(Step.previous(rank)));
      }
    }
    step.await(memory.barrier());
  }

  /// Nobody sets this step's signal.
  void timeOut(Step step) {
    Mono<Void> wait =
        memory.within(Operation.tightTimeout(step.random)).await(List.of(signal(step, rank)), 1);
    if (step.succeeds(wait, RelayTimeoutException.class)) {
      step.wrong("a wait passed without its signal");
    }
  }

  private Tensor slot(Step step, long offset) {
    return memory.view(rank, DType.INT32, Shape.of(step.length), offset);
  }

  private Signal signal(Step step, int owner) {
    return new Signal(owner, SIGNALS + (long) Integer.BYTES * (step.id - firstId));
  }
}
