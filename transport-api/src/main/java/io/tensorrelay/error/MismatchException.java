package io.tensorrelay.error;

/// Two sides disagree, on a tensor's description or on their settings. The message names both.
public final class MismatchException extends RelayException {
  private static final long serialVersionUID = 1L;

  public MismatchException(String message) {
    super(message, Arrival.NO, null);
  }

  @Override
  public boolean isRetryable() {
    return false;
  }
}
