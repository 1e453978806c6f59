package io.tensorrelay.symmetric;

import io.tensorrelay.Completion;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Mono;

/// The operations of a [SymmetricMemory], under one set of options. Thread-safe.
///
/// They run on one stream, in the order of their subscriptions, and complete on the group's thread.
/// A bad argument may be signalled on the subscriber's. The other rank takes no part, so only
/// signals and barriers keep its work and this one's apart. Tensors are borrowed from subscription
/// until [Tensor#released()], and the caller closes them.
///
/// Cancelling or timing out takes effect for the subscriber at once. A copy or write that has
/// started still finishes. A wait's signals are poisoned, and the operations behind it fail. On a
/// GPU it is ended by force, so **kernels that the caller has queued behind it then run**.
///
/// The library forces a wait by raising each word that is still below the value, and never lowers
/// one. On `shm` no word changes. A peer's `observe` of a forced word fails, and once a rank has
/// forced two words, that of all its words. A view or a `get` reads the bytes as they are. The
/// operations behind a copy that times out before it starts fail too. After the group has failed,
/// only operations on a rank's own memory go on.
///
/// A barrier also follows earlier ones on other streams that share a peer with it. A tensor to copy
/// is on the memory's device or in its host segment. A copy leases the bytes on both of its sides,
/// so this process's views of them wait for it or refuse, as for any transfer.
public interface OneSided {
  /// These operations on a `CUstream` of the caller's, behind the work that is queued there. They
  /// refuse the per-thread default stream, and a stream that is being captured.
  OneSided on(long stream);

  /// These operations with another deadline, counted from subscription.
  OneSided within(Duration timeout);

  /// These operations, completing as soon as they are on their stream. One that copies or writes
  /// gets there only once the waits before it have passed. If a wait fails after it has completed,
  /// its stream refuses operations until a wait for the same signal without this has failed.
  OneSided whenQueued();

  /// Copies a contiguous tensor into a rank's memory.
  Mono<Completion> put(Tensor source, int rank, long offset);

  /// Copies into the signal's rank, and then sets the signal: who sees the value sees the bytes.
  Mono<Completion> put(Tensor source, long offset, Signal signal, int value);

  /// Fills a contiguous tensor from a rank's memory.
  Mono<Completion> get(int rank, long offset, Tensor destination);

  /// Sets the `writes`, behind the stream's work so far, and then holds the stream until each of
  /// the `waits`, which are this rank's own, is at least `value`. The comparison allows wrapping.
  Mono<Void> writeThenAwait(List<Signal> writes, List<Signal> waits, int value);

  /// As [#writeThenAwait], without waits.
  default Mono<Void> write(List<Signal> signals, int value) {
    return writeThenAwait(signals, List.of(), value);
  }

  /// As [#writeThenAwait], without writes.
  default Mono<Void> await(List<Signal> signals, int value) {
    return writeThenAwait(List.of(), signals, value);
  }

  /// Holds the stream until these ranks, or all if none is given, have reached the same barrier.
  /// What they did before it on their streams is then visible.
  ///
  /// Where the ranks cannot map each other's memory, it needs all of them, and is the group's own
  /// barrier behind the stream's work. It is then cancelled as a collective is, and does not
  /// complete early under [#whenQueued()].
  Mono<Void> barrier(int... ranks);

  /// A barrier of all ranks and then, if the provider has one, its own. NVSHMEM's also completes
  /// what the caller's kernels started through it.
  ///
  /// Once the provider's has started, neither a cancel nor the deadline stops it. Its failure comes
  /// on a worker's thread, or a timer's.
  Mono<Void> providerBarrier();
}
