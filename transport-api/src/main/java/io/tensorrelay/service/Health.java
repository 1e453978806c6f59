package io.tensorrelay.service;

/// What a client knows of one server.
///
/// @param server its id, or empty if it cannot be reached
/// @param problem why it takes no calls, or empty if it is ready
public record Health(String address, String server, String problem) {
  public boolean isReady() {
    return problem.isEmpty();
  }
}
