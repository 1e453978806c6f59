package io.tensorrelay.reactive.weights;

import static java.util.stream.Collectors.joining;

import java.util.List;

/// A push was stopped, or failed after it had turned to the servers. The message has the cause, and
/// then a line for each server.
public final class PushFailedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final transient List<ServerReport> servers;

  PushFailedException(Throwable cause, List<ServerReport> servers) {
    super(
        describe(cause) + servers.stream().map(server -> "\n  " + server).collect(joining()),
        cause);
    this.servers = servers;
  }

  /// The message of an `Error`, such as a class's name, says little without its type.
  private static String describe(Throwable cause) {
    String message = cause.getMessage();
    return message == null || cause instanceof Error ? cause.toString() : message;
  }

  /// In the order in which the servers were given.
  public List<ServerReport> servers() {
    return servers;
  }
}
