package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.reactive.engine.wire.FrameReader;

/// What a LIMIT says of its stream's subscriber, in the order of the wire codes.
public enum Interest {
  NONE,
  SUBSCRIBED,
  /// A GPU's tensors land on the host, and may be written into grants there.
  GRANTS_HOST,
  /// The same on a GPU.
  GRANTS_GPU;

  private static final Interest[] ALL = values();

  /// Reads one. It is only a flag unless both sides know of `grants`.
  public static Interest read(FrameReader frame, boolean grants) {
    return grants ? frame.code(ALL) : frame.flag() ? SUBSCRIBED : NONE;
  }

  public boolean isSubscribed() {
    return this != NONE;
  }

  public boolean grants() {
    return this == GRANTS_HOST || this == GRANTS_GPU;
  }
}
