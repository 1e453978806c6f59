package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelaySettings;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.loop.Timer;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;

/// One try at connecting: its deadline, and its first failure, which ends every wait. Thread-safe.
final class Attempt {
  private final CompletableFuture<Void> failure = new CompletableFuture<>();
  private final int rank;
  private final long timeoutNs;
  private final long startNs = System.nanoTime();

  Attempt(RelaySettings settings) {
    this.rank = settings.identity().rank();
    this.timeoutNs = Timer.nanos(settings.timing().connect());
  }

  void fail(Throwable error) {
    failure.completeExceptionally(error);
  }

  Duration timeout() {
    return Duration.ofNanos(timeoutNs);
  }

  /// Blocks for a publisher, and cancels it if the attempt ends first.
  <T> T await(Mono<T> step, Supplier<String> waitingFor) {
    CompletableFuture<? extends @Nullable T> result = step.toFuture();
    try {
      CompletableFuture.anyOf(result, failure)
          .get(timeoutNs - (System.nanoTime() - startNs), TimeUnit.NANOSECONDS);
      return requireNonNull(result.join());
    } catch (ExecutionException e) {
      throw Exceptions.propagate(requireNonNull(e.getCause()));
    } catch (TimeoutException e) {
      throw new RelayTimeoutException(
          "rank "
              + rank
              + " could not connect within "
              + Timer.describe(timeoutNs)
              + ": "
              + waitingFor.get(),
          Arrival.NO);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new RelayClosedException("connecting was interrupted", Arrival.NO);
    } finally {
      result.cancel(false);
    }
  }
}
