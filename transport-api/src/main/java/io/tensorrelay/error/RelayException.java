package io.tensorrelay.error;

import org.jspecify.annotations.Nullable;

/// A failed relay operation. Misuse, such as a rank out of range, is an [IllegalArgumentException]
/// or [IllegalStateException] instead.
public abstract sealed class RelayException extends RuntimeException
    permits MismatchException,
        NativeFailureException,
        PeerCancelledException,
        PeerLostException,
        RejectedException,
        RelayClosedException,
        RelayTimeoutException {
  private static final long serialVersionUID = 1L;

  private final Arrival arrival;
  private volatile boolean progressed;

  RelayException(String message, Arrival arrival, @Nullable Throwable cause) {
    super(message, cause);
    this.arrival = arrival;
  }

  /// Whether the same operation could succeed if tried again.
  public abstract boolean isRetryable();

  /// Whether the receiver may have the tensor in spite of this error.
  public final boolean mayHaveArrived() {
    return arrival != Arrival.NO;
  }

  /// Whether a retry can help and cannot deliver a tensor, or start a call, a second time.
  public final boolean isSafeToRetry() {
    return isRetryable() && arrival != Arrival.MAYBE && !progressed;
  }

  /// Marks this error, and returns it, as that of a call which the peer may have seen a part of.
  /// Repeating such a call is never safe.
  public final RelayException afterProgress() {
    progressed = true;
    return this;
  }
}
