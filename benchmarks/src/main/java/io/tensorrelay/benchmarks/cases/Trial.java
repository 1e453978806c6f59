package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;

/// One side's view of a trial.
///
/// @param number keeps its streams apart from those of earlier trials
/// @param fromGpu whether the sender's tensors are on a GPU
record Trial(Relay relay, Plan plan, int peer, int number, boolean fromGpu) {
  /// Whether sources are filled once and taken in turn, and not written for each transfer.
  boolean rotates() {
    return plan.kind() == Case.LEND || (fromGpu && plan.kind() != Case.KERNEL);
  }

  long key(int stream, long transfer) {
    return Payload.key(plan, stream, transfer, rotates());
  }

  /// The stream before the timing, whose every byte is checked.
  TensorStream checked() {
    return relay.stream(peer, number + "-checked");
  }

  long checkedKey(long transfer) {
    return plan.seed() - 1 - transfer;
  }

  /// Opens the timed streams, and waits until the peer has too.
  List<TensorStream> open() {
    int count = plan.kind() == Case.BESIDE ? 2 : plan.open();
    List<TensorStream> streams =
        IntStream.range(0, count).mapToObj(i -> relay.stream(peer, number + "-" + i)).toList();
    forAll(streams, TensorStream::attributes).block();
    return streams;
  }

  /// The size of a tensor on a timed stream.
  long bytesOn(int stream, long transfer) {
    return plan.kind() == Case.BESIDE && stream == 1 ? Payload.SMALL_BYTES : plan.bytesOf(transfer);
  }

  static <T> Mono<Void> forAll(List<T> items, Function<T, Mono<?>> action) {
    return Mono.when(items.stream().map(action).toList());
  }
}
