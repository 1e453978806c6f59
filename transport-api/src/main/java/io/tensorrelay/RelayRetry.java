package io.tensorrelay;

import io.tensorrelay.error.RelayException;
import java.time.Duration;
import reactor.util.retry.Retry;
import reactor.util.retry.RetryBackoffSpec;

/// Retry specs for `retryWhen`.
public final class RelayRetry {
  private RelayRetry() {}

  /// Backs off and retries only when that can help and cannot deliver a tensor twice: the put was
  /// never offered or has a key, or the peer cannot have seen the stream. When the retries run out,
  /// the last error is passed on.
  ///
  /// A `send` on the default stream is retried if no element was offered. A named stream is retried
  /// if it was never opened, or the peer refused it as busy or closing, since otherwise a handler
  /// may have run.
  ///
  /// A key names one message on one stream. A retry of a put that had arrived completes with
  /// `duplicate()` set. The same key for a message with other names, dtypes, shapes or attributes
  /// is a `MismatchException`. So it is for other bytes on the host, of which up to 1 MiB is
  /// compared; a GPU's bytes are not.
  ///
  /// The sender remembers the key of a failed put for its retry, however many puts come between,
  /// and those of its last `retryWindow` successes. On the default stream a key outlives a lost
  /// link. If the peer can no longer say whether the put arrived, because it has restarted or has
  /// had `retryWindow` keyed puts since, the retry fails with an error that is not safe to retry. A
  /// sender that restarts has forgotten its keys.
  public static RetryBackoffSpec safe(long maxRetries, Duration minBackoff) {
    return Retry.backoff(maxRetries, minBackoff)
        .filter(error -> error instanceof RelayException failure && failure.isSafeToRetry())
        .onRetryExhaustedThrow((_, signal) -> signal.failure());
  }
}
