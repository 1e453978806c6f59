package io.tensorrelay.reactive.engine.channel;

import io.tensorrelay.tensor.Device;

/// The kinds of memory that a tensor moves from and to.
public enum Direction {
  HOST_TO_HOST,
  HOST_TO_GPU,
  GPU_TO_HOST,
  GPU_TO_GPU;

  public static Direction of(boolean fromGpu, boolean toGpu) {
    return fromGpu ? (toGpu ? GPU_TO_GPU : GPU_TO_HOST) : (toGpu ? HOST_TO_GPU : HOST_TO_HOST);
  }

  /// What a sender takes for granted until it is told the destination.
  public static Direction usualFrom(Device source) {
    return source.isGpu() ? GPU_TO_GPU : HOST_TO_HOST;
  }

  public boolean isFromGpu() {
    return this == GPU_TO_HOST || this == GPU_TO_GPU;
  }

  /// The usual one for its source.
  public Direction usual() {
    return of(isFromGpu(), isFromGpu());
  }
}
