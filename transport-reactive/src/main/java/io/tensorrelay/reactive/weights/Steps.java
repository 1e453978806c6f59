package io.tensorrelay.reactive.weights;

import static java.util.Objects.requireNonNullElse;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Function;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The waits of one push's thread. The first failure, of anything, ends every one.
final class Steps {
  private static final Logger LOG = Loggers.getLogger(WeightPush.class);

  private final CompletableFuture<Throwable> failure = new CompletableFuture<>();

  /// Any thread may call it.
  void stop(String reason) {
    fail(new CancellationException(reason));
  }

  /// Any thread may call it.
  void fail(Throwable cause) {
    failure.complete(cause);
  }

  void onAll(List<Server> servers, Function<Server, Mono<?>> step) {
    await(startAll(servers, step));
  }

  CompletableFuture<?> startAll(List<Server> servers, Function<Server, Mono<?>> step) {
    checkNotFailed();
    return CompletableFuture.allOf(
        servers.stream()
            .map(server -> watch(server.start(step)))
            .toArray(CompletableFuture[]::new));
  }

  CompletableFuture<?> watch(CompletableFuture<?> step) {
    return step.handle((_, error) -> error != null && failure.complete(unwrap(error)));
  }

  void await(CompletableFuture<?> step) {
    CompletableFuture.anyOf(watch(step), failure).join();
    checkNotFailed();
  }

  /// Runs a step that comes after the outcome, and must not replace it.
  static void tidy(Runnable step) {
    // The thread is the push's own, and is on its way out. An interrupt would skip the step.
    var _ = Thread.interrupted();
    try {
      step.run();
    } catch (RuntimeException | Error e) {
      LOG.warn("The push could not be ended in order", e);
    }
  }

  private static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException
        ? requireNonNullElse(error.getCause(), error)
        : error;
  }

  private void checkNotFailed() {
    Throwable cause = failure.getNow(null);
    if (cause instanceof Error error) {
      // Reactor would log it before throwing it.
      throw error;
    } else if (cause != null) {
      throw Exceptions.propagate(cause);
    }
  }
}
