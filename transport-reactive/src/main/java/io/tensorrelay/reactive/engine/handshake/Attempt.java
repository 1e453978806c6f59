package io.tensorrelay.reactive.engine.handshake;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Libraries;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.util.retry.Retry;

/// One try at connecting: its deadline, and its first failure, which ends every wait. Thread-safe.
public final class Attempt {
  private static final Duration LOOKUP_PAUSE = Duration.ofMillis(250);

  private final CompletableFuture<Void> failure = new CompletableFuture<>();
  private final String who;
  private final long timeoutNs;
  private final long startNs = System.nanoTime();

  public Attempt(String who, Duration timeout) {
    this.who = who;
    this.timeoutNs = Timer.nanos(timeout);
  }

  /// On subscription, runs blocking `steps` on a thread of their own. Cancelling fails their
  /// attempt, and a result that nobody takes goes to `abandon`.
  public static <T> Mono<T> run(
      String who, Duration timeout, Function<Attempt, T> steps, Consumer<T> abandon) {
    return Mono.create(sink -> {
      Attempt attempt = new Attempt(who, timeout);
      Disposable.Composite onCancel =
          Disposables.composite(
              () -> attempt.fail(new RelayClosedException("connecting was cancelled", Arrival.NO)));
      sink.onCancel(onCancel);
      Workers.THREADS.execute(() -> {
        try {
          T result = steps.apply(attempt);
          if (onCancel.add(() -> abandon.accept(result))) {
            sink.success(result);
          }
        } catch (Throwable e) {
          if (!onCancel.isDisposed()) {
            sink.error(Libraries.explain(e));
          }
        }
      });
    });
  }

  public void fail(Throwable error) {
    failure.completeExceptionally(error);
  }

  public Duration timeout() {
    return Duration.ofNanos(timeoutNs);
  }

  /// Blocks until a name resolves. A container's name may do so only after the container has begun.
  public List<InetAddress> resolve(InetSocketAddress address) {
    return await(
        Addresses.resolve(address)
            .retryWhen(Retry.fixedDelay(Long.MAX_VALUE, LOOKUP_PAUSE))
            .map(found -> found.stream().map(InetSocketAddress::getAddress).toList()),
        () -> "unknown host '" + address.getHostString() + "'");
  }

  /// Blocks for a publisher, and cancels it if the attempt ends first.
  public <T> T await(Mono<T> step, Supplier<String> waitingFor) {
    CompletableFuture<? extends @Nullable T> result = step.toFuture();
    try {
      CompletableFuture.anyOf(result, failure)
          .get(timeoutNs - (System.nanoTime() - startNs), TimeUnit.NANOSECONDS);
      return requireNonNull(result.join());
    } catch (ExecutionException e) {
      throw Exceptions.propagate(requireNonNull(e.getCause()));
    } catch (TimeoutException e) {
      throw new RelayTimeoutException(
          who + " could not connect within " + Timer.describe(timeoutNs) + ": " + waitingFor.get(),
          Arrival.NO);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new RelayClosedException("connecting was interrupted", Arrival.NO);
    } finally {
      result.cancel(false);
    }
  }
}
