package io.tensorrelay.error;

import org.jspecify.annotations.Nullable;

/// A native library is missing, or the driver, NCCL or the operating system reported an error.
public final class NativeFailureException extends RelayException {
  private static final long serialVersionUID = 1L;

  public NativeFailureException(String message) {
    this(message, Arrival.NO, null);
  }

  public NativeFailureException(String message, Arrival arrival, @Nullable Throwable cause) {
    super(message, arrival, cause);
  }

  @Override
  public boolean isRetryable() {
    return false;
  }
}
