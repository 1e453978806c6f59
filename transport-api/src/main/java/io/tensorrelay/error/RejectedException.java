package io.tensorrelay.error;

/// An offer, a stream or an allocation was refused, or an offer has expired.
public final class RejectedException extends RelayException {
  private static final long serialVersionUID = 1L;

  private final boolean retryable;

  /// Makes a refusal, which is `retryable` if its cause is a limit that may clear.
  public RejectedException(String message, boolean retryable) {
    super(message, Arrival.NO, null);
    this.retryable = retryable;
  }

  @Override
  public boolean isRetryable() {
    return retryable;
  }
}
