package io.tensorrelay.reactive.engine;

import io.tensorrelay.reactive.engine.loop.Timer;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The wait in a `close()`.
public final class Closing {
  private static final Logger LOG = Loggers.getLogger(Closing.class);
  private static final Duration TEARDOWN_LIMIT = Duration.ofSeconds(10);

  private Closing() {}

  /// Subscribes to a close with this deadline, and waits for it if this thread `mayWait` and may
  /// block.
  public static void await(Mono<Void> close, Duration deadline, boolean mayWait, Object what) {
    CompletableFuture<?> closed = close.toFuture();
    if (!mayWait || Schedulers.isInNonBlockingThread()) {
      return;
    }
    try {
      closed.get(Timer.nanos(deadline) + TEARDOWN_LIMIT.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException e) {
      LOG.warn("{} did not close cleanly", what, e);
    }
  }
}
