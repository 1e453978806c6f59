package io.tensorrelay.error;

import org.jspecify.annotations.Nullable;

/// An offer, a stream or an allocation was refused, or an offer has expired.
public final class RejectedException extends RelayException {
  private static final long serialVersionUID = 1L;

  private final boolean retryable;

  /// Makes a refusal, which is `retryable` if its cause is a limit that may clear.
  public RejectedException(String message, boolean retryable) {
    this(message, retryable, null);
  }

  /// Makes a refusal that another failure has caused.
  public RejectedException(String message, boolean retryable, @Nullable Throwable cause) {
    super(message, Arrival.NO, cause);
    this.retryable = retryable;
  }

  @Override
  public boolean isRetryable() {
    return retryable;
  }
}
