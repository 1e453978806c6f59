package io.tensorrelay.service;

import java.util.List;
import java.util.Map;

/// How a call has ended. The codes and their meanings are gRPC's.
public enum Status {
  OK(0),
  CANCELLED(1),
  UNKNOWN(2),
  INVALID_ARGUMENT(3),
  DEADLINE_EXCEEDED(4),
  NOT_FOUND(5),
  ALREADY_EXISTS(6),
  PERMISSION_DENIED(7),
  RESOURCE_EXHAUSTED(8),
  FAILED_PRECONDITION(9),
  ABORTED(10),
  OUT_OF_RANGE(11),
  UNIMPLEMENTED(12),
  INTERNAL(13),
  UNAVAILABLE(14),
  DATA_LOSS(15),
  UNAUTHENTICATED(16);

  private static final List<Status> ALL = List.of(values());

  private final int code;

  Status(int code) {
    this.code = code;
  }

  /// The status with this code, or [#UNKNOWN].
  public static Status ofCode(int code) {
    return code >= 0 && code < ALL.size() ? ALL.get(code) : UNKNOWN;
  }

  public int code() {
    return code;
  }

  /// The error by which a handler ends its call with this status. The client reads `description`.
  ///
  /// The description is cut to 1,000 characters.
  public StatusException error(String description) {
    return new StatusException(this, description, "", Map.of());
  }
}
