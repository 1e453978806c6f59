package io.tensorrelay.reactive.weights;

import static java.util.Objects.requireNonNullElse;
import static java.util.stream.Collectors.joining;

import java.util.List;

/// A push was stopped, or failed after it had turned to the servers. The message has the cause, and
/// then a line for each server.
public final class PushFailedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final transient List<ServerReport> servers;

  PushFailedException(Throwable cause, List<ServerReport> servers) {
    super(
        requireNonNullElse(cause.getMessage(), cause.toString())
            + servers.stream().map(server -> "\n  " + server).collect(joining()),
        cause);
    this.servers = servers;
  }

  /// In the order in which the servers were given.
  public List<ServerReport> servers() {
    return servers;
  }
}
