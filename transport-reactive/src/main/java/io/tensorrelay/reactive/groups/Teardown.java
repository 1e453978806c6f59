package io.tensorrelay.reactive.groups;

import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Closes a group and frees it. It does not refer to the group's handle, so it can also do that for
/// one that the application has lost. Thread-safe.
final class Teardown {
  private static final Logger LOG = Loggers.getLogger(Teardown.class);

  /// Ending a communicator may wait for another rank, or hang.
  private static final Duration FREE_LIMIT = Duration.ofSeconds(5);

  private static final Duration TEARDOWN_LIMIT = Duration.ofSeconds(15);

  private final Runnable freeResources;
  private final OperationQueue operationQueue;
  private final AtomicBoolean closing = new AtomicBoolean();
  private final CompletableFuture<Void> closed = new CompletableFuture<>();

  Teardown(Runnable freeResources, OperationQueue operationQueue) {
    this.freeResources = freeResources;
    this.operationQueue = operationQueue;
  }

  Mono<Void> ended() {
    return operationQueue.ended();
  }

  void shutdown(String reason) {
    operationQueue.abort(reason);
    freeWhenEnded();
  }

  /// Starts closing, and returns what completes when the group is freed.
  CompletableFuture<Void> close(Duration deadline) {
    operationQueue.close(deadline);
    freeWhenEnded();
    return closed;
  }

  void closeAndWait(Duration deadline) {
    var _ = close(deadline);
    if (!Schedulers.isInNonBlockingThread() && !await(closed, deadline.plus(TEARDOWN_LIMIT))) {
      LOG.warn(
          "Rank {} did not close {} cleanly",
          operationQueue.info().rank(),
          operationQueue.info().label());
    }
  }

  /// Pending operations have deadlines of their own, so they all get to finish.
  void onLost() {
    if (!closing.get()) {
      LOG.warn(
          "Rank {} never closed {}. It is closed now.",
          operationQueue.info().rank(),
          operationQueue.info().label());
      var _ = close(ChronoUnit.FOREVER.getDuration());
    }
  }

  private void freeWhenEnded() {
    if (closing.compareAndSet(false, true)) {

      var _ =
          ended()
              .onErrorComplete()
              .subscribe(null, null, () -> Workers.THREADS.execute(this::free));
    }
  }

  private void free() {
    try {
      if (!await(operationQueue.freed().toFuture(), FREE_LIMIT)) {
        LOG.warn(
            "Rank {} closes {} although its communicator has not ended. The memory in question stays allocated.",
            operationQueue.info().rank(),
            operationQueue.info().label());
      }
      freeResources.run();
    } finally {
      closed.complete(null);
    }
  }

  private static boolean await(CompletableFuture<?> future, Duration limit) {
    try {
      future.get(Timer.nanos(limit), TimeUnit.NANOSECONDS);
      return true;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    } catch (ExecutionException | TimeoutException e) {
      return false;
    }
  }
}
