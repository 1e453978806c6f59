package io.tensorrelay.service;

import io.tensorrelay.Message;
import org.reactivestreams.Publisher;

/// Answers the calls of a route.
@FunctionalInterface
public interface Handler {
  /// The call's replies. Their completion is the status OK, a [StatusException] is its status, and
  /// any other error is logged. They are requested as the client has demand, cancelled when it
  /// hangs up, and closed when they have been sent.
  ///
  /// It is called and requested on the server's thread, and must not block: see [Route#blocking].
  Publisher<Message> handle(ServerCall call);
}
