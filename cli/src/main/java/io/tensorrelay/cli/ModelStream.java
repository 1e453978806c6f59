package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;

/// What `send` and `receive` agree on.
///
/// The sender writes a model's manifest to one named stream as a uint8 tensor, then its [Piece]s,
/// and ends its direction. The receiver ends its own once the file is in place.
final class ModelStream {
  static final String NAME = "tensor-relay/model/1";

  /// The sender's opening attribute, which names the transport.
  static final String TRANSPORT = "transport";

  /// The receiver's closing attribute, which says that the file is in place.
  static final String SAVED = "saved";

  /// Enough pieces for reading, moving and writing to overlap.
  static final int WINDOW = 3;

  private ModelStream() {}

  static RelayBuilder boundMemory(RelayBuilder builder) {
    long bytes = WINDOW * Piece.MAX_BYTES;
    return builder
        .credits(WINDOW + 1)
        .bytesInFlight(bytes)
        .receiveBudget(bytes, bytes)
        .poolCacheBytes(bytes);
  }
}
