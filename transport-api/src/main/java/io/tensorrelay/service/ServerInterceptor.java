package io.tensorrelay.service;

import io.tensorrelay.Message;
import org.reactivestreams.Publisher;

/// Goes around the handler of every route, under the same rules as a [Handler].
@FunctionalInterface
public interface ServerInterceptor {
  /// Returns `next.handle(call)`, what it makes of that, or an error in its place.
  Publisher<Message> intercept(ServerCall call, Handler next);
}
