package io.tensorrelay.error;

/// The relay, its peer or the stream was closed, or the request was cleaned up.
public final class RelayClosedException extends RelayException {
  private static final long serialVersionUID = 1L;

  public RelayClosedException(String message, Arrival arrival) {
    super(message, arrival, null);
  }

  @Override
  public boolean isRetryable() {
    return false;
  }
}
