package io.tensorrelay.benchmarks.soak.services;

import java.util.Locale;

/// What the clients count. In lower case, these are the names in the report.
enum Count {
  CALLS,
  OK,
  /// By the handler, as the script asked.
  ABORTED,
  CANCELLED,
  DEADLINE_EXCEEDED,
  /// By the full route of every server.
  REFUSED,
  /// With a server that was killed.
  LOST,
  /// That were checked.
  REPLIES,
  /// Of a request, as soon as its call had failed or been cancelled.
  OVERWRITES,
  /// For which `copyFrom` threw, since a transfer was still reading.
  OVERWRITES_REFUSED,
  /// That ended on a Python server.
  PYTHON_CALLS;

  String label() {
    return name().toLowerCase(Locale.ROOT);
  }
}
