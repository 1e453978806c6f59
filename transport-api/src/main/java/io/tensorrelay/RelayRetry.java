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
  public static RetryBackoffSpec safe(long maxRetries, Duration minBackoff) {
    return Retry.backoff(maxRetries, minBackoff)
        .filter(error -> error instanceof RelayException failure && failure.isSafeToRetry())
        .onRetryExhaustedThrow((_, signal) -> signal.failure());
  }
}
