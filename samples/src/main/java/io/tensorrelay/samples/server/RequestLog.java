package io.tensorrelay.samples.server;

import java.time.Instant;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/// Each process logs a request's end, so that it can be followed through all three.
final class RequestLog {
  // Not in Stage, which the command line loads before it has set the log's level.
  private static final Logger LOG = LoggerFactory.getLogger(RequestLog.class);

  private RequestLog() {}

  static void stopped(String process, String request) {
    LOG.info("The {} stopped request {} at {}", process, request, Instant.now());
  }
}
