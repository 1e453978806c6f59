package io.tensorrelay.group;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorFactory;
import java.time.Duration;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/// One rank's membership of a process group. A process may be in any number. Thread-safe.
///
/// Operations run in the order of their subscriptions. A group that has lost a member, or met a
/// timeout or a native error, fails every operation from then on. [#shrink] makes a new one. One
/// that the application loses is closed after a garbage collection.
public interface Group extends Collectives, TensorFactory, AutoCloseable {
  /// The colour of a rank that joins no group in a [#split].
  int NO_COLOR = -1;

  static GroupBuilder builder() {
    return new GroupBuilder();
  }

  String name();

  int rank();

  int size();

  /// Where the tensors of its operations must be.
  Device device();

  /// The back end's name, such as `nccl` or `host`.
  String backend();

  /// The back end's library and its release, such as `NCCL 2.28.9`.
  String version();

  /// The `CUstream` that operations run on unless they name another. It is destroyed when the group
  /// closes or fails, and this method then throws what an operation would.
  ///
  /// @throws IllegalStateException if the group is on the host
  long stream();

  /// For `contextWrite`: this group's operations upstream run on `stream`, unless they name one.
  ContextView onStream(long stream);

  /// For `contextWrite`: whether this group's operations upstream may run. A disabled one fails
  /// with an [IllegalStateException]. The scope nearest to an operation decides.
  ContextView enabled(boolean enabled);

  /// Takes uninitialised memory on the group's device, as [io.tensorrelay.Relay#allocate] does.
  @Override
  Tensor allocate(DType dtype, Shape shape);

  /// As [io.tensorrelay.Relay#allocateAsync], on the group's device.
  Mono<Tensor> allocateAsync(DType dtype, Shape shape);

  /// Wraps memory that was made elsewhere on the group's GPU.
  ///
  /// @param onRelease runs once, on any thread, when the last handle and operation have let go
  Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease);

  /// On subscription, which every rank makes, joins a new group with the ranks that give the same
  /// colour, ordered by key and then by rank. It is empty for [#NO_COLOR]. The subscriber closes
  /// the new group, which comes on a thread that may block; an error or an empty result may come on
  /// one that must not. Until every rank has come, a cancel or a timeout withdraws it, and it can
  /// be tried again. A later cancel shuts the new group down.
  ///
  /// If a rank runs the first release, any cancel or timeout of a split aborts the parent.
  Mono<Group> split(int color, int key);

  /// As [#split], for a group of these ranks in rising order, which every rank lists alike. Beside
  /// PyTorch ranks it is their `new_group`.
  Mono<Group> subgroup(int... ranks);

  /// As the other `subgroup`, under a name. Beside PyTorch ranks that is the `group_name` that they
  /// gave it, for when their count of groups is not this rank's.
  Mono<Group> subgroup(String name, int... ranks);

  /// On subscription, joins a new group of all but the `excluded` ranks, which keep their order.
  /// Only they subscribe, all with the same list. It works on a group that has failed, but not on
  /// one that is closed, and only between TensorRelay ranks. Closing, cancelling and threads are as
  /// for [#split].
  Mono<Group> shrink(int... excluded);

  /// On subscription, which every rank makes, exchanges one small tensor with a partner, checks it,
  /// and ends with a barrier on `sidecar`. With an even size the upper half sends to the lower,
  /// with an odd one each rank to the next, and a lone rank sends nothing. It uses tensors of its
  /// own, is cancelled as any operation is, and completes on a thread that may block. An error may
  /// come on the group's thread. Its steps take their places in the order one by one, so start
  /// nothing else on either group until it has ended.
  Mono<Void> firstExchange(Group sidecar);

  /// As [#firstExchange(Group)], with the barrier on this group.
  default Mono<Void> firstExchange() {
    return firstExchange(this);
  }

  /// On subscription, takes part in the `barrier()` of a `StatelessProcessGroup`, which goes
  /// through its store. With other peers it is an [IllegalStateException]: use [#barrier()]. It
  /// signals as the store does. Cancelling ends only this rank's wait, and the others may then time
  /// out.
  Mono<Void> storeBarrier();

  /// Completes when this rank has closed the group, or fails with what ended it before that.
  /// Subscribing and cancelling change nothing. It signals on the group's thread, or the
  /// subscriber's once the group has ended.
  Mono<Void> ended();

  /// Fails what is pending with this reason, here and at the other TensorRelay ranks, aborts the
  /// communicator and frees the group. Never blocks.
  void shutdown(String reason);

  /// On subscription, refuses new operations, lets the others finish until `deadline`, fails the
  /// rest and frees the group. Cancelling does not stop it. Tensors stay valid until closed. It
  /// signals on a worker's thread, or the subscriber's once the group is freed.
  ///
  /// Rank 0 pairs the others' sends and receives, so it also waits while two of them are open.
  Mono<Void> closeGracefully(Duration deadline);

  /// Closes with the builder's close timeout. It waits for that, except on a non-blocking thread.
  @Override
  void close();
}
