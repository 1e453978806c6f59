package io.tensorrelay.error;

/// The peer cancelled the transfer or its stream, or ended the stream with an error.
public final class PeerCancelledException extends RelayException {
  private static final long serialVersionUID = 1L;

  private final String reason;
  private final boolean failure;

  public PeerCancelledException(String message, String reason, boolean failure, Arrival arrival) {
    super(message, arrival, null);
    this.reason = reason;
    this.failure = failure;
  }

  /// The peer's reason, or the message of its error.
  public String reason() {
    return reason;
  }

  /// Whether the peer ended the stream because of an error, not by choice.
  public boolean isFailure() {
    return failure;
  }

  @Override
  public boolean isRetryable() {
    return false;
  }
}
