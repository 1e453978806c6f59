package io.tensorrelay.reactive.ranks.store;

/// The other side broke the protocol or a limit. The protocol has no error replies, so this always
/// costs the connection.
final class ProtocolViolation extends RuntimeException {
  private static final long serialVersionUID = 1L;

  ProtocolViolation(String message) {
    super(message, null, false, false);
  }
}
