package io.tensorrelay.group;

import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.function.Consumer;
import reactor.core.publisher.Mono;

/// A group's operations as publishers, under one set of options. Thread-safe.
///
/// Subscribing checks the arguments, borrows the tensors, which the caller closes, and takes the
/// operation's place in this rank's order. It completes, on the group's thread, when this rank's
/// tensors hold the result. A bad argument, and anything asked of a group that has closed, may be
/// signalled on the subscriber's thread. In a [checked][GroupBuilder#checked] group, an operation
/// that one rank refuses fails on the others too.
///
/// Cancelling takes effect for the subscriber at once. Until the ranks have agreed on the operation
/// it is withdrawn, and the other ranks' parts of a collective fail. After that it runs to its end,
/// and holds its tensors until [Tensor#released()]. What a cancelled receive gets goes to the next.
/// Nothing is withdrawn where there is no agreement: beside other [Peers], and for the collectives
/// of a group that is not [checked][GroupBuilder#checked]. A collective that times out aborts the
/// group.
public interface Collectives extends Operations<Mono<Void>> {
  /// These operations on a `CUstream` of the caller's, behind the work that is queued there. They
  /// refuse the per-thread default stream, and a stream that is being captured.
  Collectives on(long stream);

  /// These operations with another deadline, counted from subscription. A send or receive that is
  /// paired by then has one more second to succeed.
  ///
  /// After that it fails with `mayHaveArrived()` and runs on, and aborts the group if it also
  /// outlasts the group's timeout.
  Collectives within(Duration timeout);

  /// These operations, started only after the GPU has passed `order`, as it stands on subscription.
  Collectives after(DeviceOrder order);

  /// These operations, completing as soon as they are on their stream, so that the caller can queue
  /// kernels behind them. A later failure ends the group, and shows in [Group#ended()].
  Collectives whenQueued();

  /// Fills the tensor from the first rank to send with this tag, and emits that rank.
  Mono<Integer> receiveFromAny(Tensor tensor, int tag);

  /// Sums rows by index over all ranks, and emits every row that some rank gave, in rising order.
  /// The caller closes `rows`, and the subscriber the result, which comes on a worker's thread.
  /// Once subscribed, it runs to its end even if cancelled, and then closes the result itself.
  Mono<SparseRows> allReduceSparse(SparseRows rows);

  /// The operations that `fill` adds, as one NCCL group. `fill` runs on each subscription, on the
  /// subscriber's thread. Between TensorRelay ranks, it starts when each of them has its
  /// counterpart.
  default Mono<Void> batch(Consumer<? super Batch> fill) {
    return Mono.defer(() -> {
      Batch batch = new Batch();
      fill.accept(batch);
      return submitAll(batch.operations());
    });
  }
}
