package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;

/// A call has ended with a status other than OK.
public final class StatusException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final Status status;
  private final String description;
  private final String server;
  private final TreeMap<String, String> trailers;

  public StatusException(
      Status status, String description, String server, Map<String, String> trailers) {
    super(status + ": " + description);
    if (status == Status.OK) {
      throw new IllegalArgumentException("OK is no error");
    }
    this.status = status;
    this.description = requireNonNull(description);
    this.server = server;
    this.trailers = new TreeMap<>(trailers);
  }

  public Status status() {
    return status;
  }

  public String description() {
    return description;
  }

  /// The id of the server that had the call, or empty if none had.
  public String server() {
    return server;
  }

  /// What that server ended the call with. A handler sets its own with [ServerCall#trailer].
  public Map<String, String> trailers() {
    return Collections.unmodifiableMap(trailers);
  }
}
