package io.tensorrelay.reactive.service.server;

import io.tensorrelay.error.BadValueException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorServer;
import java.util.Objects;
import java.util.concurrent.CompletionException;
import java.util.stream.Stream;
import reactor.core.Exceptions;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Turns what a handler fails with into the status that its client gets.
final class Failures {
  private static final Logger LOG = Loggers.getLogger(TensorServer.class);
  private static final int MAX_CAUSES = 16;

  private Failures() {}

  /// For a reply that could not be delivered.
  static Status statusOf(RelayException error) {
    return switch (error) {
      case RejectedException _ -> Status.RESOURCE_EXHAUSTED;
      case PeerCancelledException refusal when !refusal.isFailure() -> Status.CANCELLED;
      default -> Status.INTERNAL;
    };
  }

  /// Logs an error that is not meant for the client, who learns only its class.
  static StatusException toStatus(Throwable thrown, String route) {
    Throwable error =
        thrown instanceof CompletionException && thrown.getCause() != null
            ? thrown.getCause()
            : Exceptions.unwrap(thrown);
    if (error instanceof StatusException status) {
      return status;
    }
    if (error instanceof BadValueException) {
      return Status.INVALID_ARGUMENT.error(String.valueOf(error.getMessage()));
    }
    if (error instanceof RejectedException) {
      return Status.RESOURCE_EXHAUSTED.error(String.valueOf(error.getMessage()));
    }
    LOG.error("The handler of route '" + route + "' failed", error);
    return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
            .limit(MAX_CAUSES)
            .anyMatch(OutOfMemoryError.class::isInstance)
        ? Status.RESOURCE_EXHAUSTED.error("the handler ran out of memory")
        : Status.UNKNOWN.error("the handler failed with " + error.getClass().getSimpleName());
  }
}
