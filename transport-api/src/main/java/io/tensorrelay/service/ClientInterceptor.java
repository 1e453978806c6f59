package io.tensorrelay.service;

import io.tensorrelay.Message;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

/// Goes around every call of a client, at each subscription.
@FunctionalInterface
public interface ClientInterceptor {
  /// Returns `call.stream(requests)`, which goes on to the next interceptor, with whatever it
  /// changes in the call, the requests or the replies.
  Publisher<Message> intercept(ClientCall call, Flux<Message> requests);
}
