package io.tensorrelay.spi;

import io.tensorrelay.tensor.Region;

/// What the channels of a [NetworkProvider] share. Thread-safe, and its methods may block.
public interface Network {
  /// Stands for memory that is not registered, which a channel has to move as well.
  long UNREGISTERED = 0;

  /// Whether its channels take memory of the GPU that it was opened with. Otherwise, or if the
  /// peer's do not, the engine stages that through the host.
  boolean reachesGpu();

  /// Prepares a pool's slab for many moves, and returns the handle that they will be given.
  long register(Region slab);

  /// Undoes [#register], before the slab is freed and after its last move.
  void unregister(Region slab, long handle);

  /// This side of a new link.
  NetworkChannel newChannel();
}
