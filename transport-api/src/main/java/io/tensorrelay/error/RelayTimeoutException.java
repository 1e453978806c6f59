package io.tensorrelay.error;

/// A deadline passed. The message says what the operation was waiting for.
public final class RelayTimeoutException extends RelayException {
  private static final long serialVersionUID = 1L;

  public RelayTimeoutException(String message, Arrival arrival) {
    super(message, arrival, null);
  }

  @Override
  public boolean isRetryable() {
    return true;
  }
}
