package io.tensorrelay.error;

/// The relay, its peer or the stream was closed, or the request was cleaned up.
public final class RelayClosedException extends RelayException {
  private static final long serialVersionUID = 1L;

  private final boolean retryable;

  public RelayClosedException(String message, Arrival arrival) {
    this(message, arrival, false);
  }

  /// Makes one that is `retryable` if it is the peer that closed, which may start again.
  public RelayClosedException(String message, Arrival arrival, boolean retryable) {
    super(message, arrival, null);
    this.retryable = retryable;
  }

  @Override
  public boolean isRetryable() {
    return retryable;
  }
}
