package io.tensorrelay.spi;

import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceAccess;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;

/// One GPU. Every method may be called from any platform thread.
public interface Accelerator extends DeviceAccess {
  Device device();

  /// Allocates exportable memory, aligned to at least 256 bytes. May block.
  ///
  /// @return its address, or 0 if the device has no room
  long allocate(long bytes);

  /// Frees an allocation. Blocks until that cannot stall a [PairChannel] on this GPU.
  void free(long address);

  /// Checks that a caller's range lies within memory of this GPU.
  ///
  /// @throws IllegalArgumentException if it does not
  void checkRange(long address, long bytes);

  /// Page-locks host memory, so that copies to and from it do not block. May block.
  void pin(long hostAddress, long bytes);

  /// Undoes [#pin]. Blocks as [#free] does.
  void unpin(long hostAddress);

  /// Keeps frees out until [#endCalls()], or returns false if one is running. A free waits for the
  /// application's kernels, and until then the driver blocks whoever queues a copy.
  default boolean tryBeginCalls() {
    return true;
  }

  default void endCalls() {}

  /// A new queue that is independent of the caller's streams and of other queues. May block.
  CopyQueue newCopyQueue();

  /// A new queue whose copies the device prefers to those of [#newCopyQueue()], if it can.
  default CopyQueue newUrgentCopyQueue() {
    return newCopyQueue();
  }

  /// One of the back end's [Backend#transports()]. Loads its library if need be, and may block.
  DeviceTransport transport(String name, Map<String, String> options);

  /// One of the back end's [Backend#collectives()]. Loads its library if need be, and may block.
  default CollectiveLibrary collectives(String name, Map<String, String> options) {
    throw new IllegalArgumentException(device() + " has no collectives named '" + name + "'");
  }

  /// The provider of symmetric memory that has this name and a library of its own, which it loads.
  /// Any [MappingTransport] is a provider as well. May block.
  default Optional<SymmetricHeap> symmetric(String name, Map<String, String> options) {
    return Optional.empty();
  }

  /// A new signaller, for symmetric memory. May block.
  default Signaller newSignaller() {
    throw new IllegalArgumentException(device() + " has no stream signals");
  }

  /// Runs calls into a library that uses this GPU's driver by itself, with whatever the driver
  /// wants of their thread. It blocks only if they do.
  default <T> T callLibrary(Supplier<T> calls) {
    return calls.get();
  }

  /// Checks, on the subscribing thread, that another thread may queue work on a caller's stream.
  ///
  /// @throws IllegalArgumentException if the handle means another stream on each thread
  /// @throws IllegalStateException if the stream is being captured into a graph
  default void checkStream(long stream) {}
}
