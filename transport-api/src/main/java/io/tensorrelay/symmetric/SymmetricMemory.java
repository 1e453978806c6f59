package io.tensorrelay.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.spi.NativeHandles;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A buffer of one size on each rank of a group, which the others read, write and signal with no
/// message for each transfer. Thread-safe.
///
/// Offsets from [#byteSize()] on lie in the host segment, if there is one. A rank, offset or size
/// out of range is an [IllegalArgumentException], and memory that this rank cannot map is an
/// [IllegalStateException]. Both are signalled if the method returns a publisher.
///
/// The group's collectives work on views of a rank's own buffer, even where peers cannot be mapped.
/// `handles()` gives the team of `nvshmem`, and the communicator, window and device communicator of
/// `nccl`.
///
/// Memory that the application loses is closed after a garbage collection, with a warning, once its
/// last view has gone. That of `nccl` and `nvshmem` goes with its group. After `peerAddress` or
/// `handles()`, kernels may use it with no handle, so it stays until it or its group is closed.
///
/// An NCCL window goes with its communicator, so its handles and its views of peers are invalid as
/// soon as the group fails.
///
/// NVSHMEM ends the process on misuse, so these are errors in Java first: a team while ranks share
/// a GPU without MPS, a second world, two ranks in one process, and an allocation past the heap's
/// limit or the GPU's free memory. The library never calls NVSHMEM's waits or team collectives. A
/// rank that dies while NVSHMEM starts, allocates or ends is beyond these checks: the others get an
/// error, but NVSHMEM's call cannot be ended.
public interface SymmetricMemory extends OneSided, AutoCloseable {

  /// Starts the settings of a buffer of `bytes`, on a group of TensorRelay ranks.
  static SymmetricMemoryBuilder builder(Group group, long bytes) {
    return new SymmetricMemoryBuilder(group, bytes);
  }

  /// `shm`, `cuda-ipc`, `nvshmem` or `nccl`.
  String provider();

  int rank();

  Device device();

  /// The size of each rank's buffer.
  long byteSize();

  /// The size of each rank's host segment, or 0.
  long hostByteSize();

  /// Whether every rank can map every other's buffer. All ranks give the same answer.
  boolean isPeerAccessAvailable();

  /// Whether this rank can map that one's buffer.
  boolean canAccess(int rank);

  Topology topology();

  NativeHandles handles();

  /// The stream that operations run on unless they name another.
  ///
  /// @throws IllegalStateException if the memory is the host's
  long stream();

  /// A handle on this rank's buffer, as bytes. The caller closes it.
  default Tensor buffer() {
    return view(rank(), DType.UINT8, Shape.of(byteSize()), 0);
  }

  /// A handle on part of a rank's memory, which the caller closes. Once the memory is closed, using
  /// it or a handle made from it is an [IllegalStateException].
  Tensor view(int rank, DType dtype, Shape shape, long offset);

  /// Where this process reaches the byte of `rank` that matches an address in its own memory.
  long peerAddress(long localAddress, int rank);

  /// On subscription, emits a signal's value, and then each other value that it is seen to have, on
  /// a thread that may block. It polls about every 200 us while there is demand, so it can miss
  /// values between. It holds no stream, cancelling poisons nothing, and it completes when the
  /// memory is closed.
  Flux<Integer> observe(Signal signal);

  /// On subscription, which every rank makes, refuses new operations, lets the others finish until
  /// `deadline`, and fails the rest. It completes when the buffer is freed, which waits until each
  /// peer has let go or exited, and fails if that takes longer than the group's connect timeout.
  /// Cancelling does not stop it. It signals on a worker's thread or a timer's, or the subscriber's
  /// once the buffer is freed.
  Mono<Void> closeGracefully(Duration deadline);

  /// Closes with the group's close timeout. It waits for that, except on a non-blocking thread.
  @Override
  void close();
}
