package io.tensorrelay.reactive.engine.memory;

import org.jspecify.annotations.Nullable;

/// Where arriving tensors get their memory. Thread-safe.
public interface BlockSource {
  /// A block that takes no time to find, or null. Never blocks.
  @Nullable Block tryTake(long bytes);

  /// A block, however long that takes.
  ///
  /// @throws RejectedException if there is no room
  Block take(long bytes);

  default boolean isOnGpu() {
    return false;
  }

  /// Runs a task that calls [#take], off the loop.
  void grow(Runnable task);
}
