package io.tensorrelay.spi;

/// A transport in which both sides post matching operations, paired only by their order.
public non-sealed interface PairedTransport extends DeviceTransport {
  /// What must be equal on both sides, such as the library's version, in words.
  String version();

  /// An id for one [#connect], which rank 0 makes and gives to rank 1. May block.
  byte[] newId();

  /// Joins a pair, or with a `size` of 1 makes a channel to itself. Both directions are connected
  /// before it returns, so that no later call waits for the peer. Blocks until the peer calls it
  /// too.
  PairChannel connect(byte[] id, int rank, int size);
}
