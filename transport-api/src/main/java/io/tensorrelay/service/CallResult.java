package io.tensorrelay.service;

import java.time.Duration;
import java.util.Map;

/// How a call has ended.
///
/// @param description empty if it went well
/// @param server the id of the server that had it, or empty if none had
public record CallResult(
    String route,
    Status status,
    String description,
    String server,
    Map<String, String> trailers,
    Duration elapsed) {}
