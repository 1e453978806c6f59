package io.tensorrelay.service;

import io.tensorrelay.Message;
import io.tensorrelay.internal.CallContext;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One call, as its handler sees it. Thread-safe. Its pool is that of its client, who can read all
/// that is in it.
///
/// The requests can be subscribed to once, in one of three ways, and signal on the server's thread.
/// Cancelling that tells the client to send no more.
public interface ServerCall extends TensorPool {
  /// The call of the blocking handler that is running on this thread.
  ///
  /// @throws java.util.NoSuchElementException on any other thread
  static ServerCall current() {
    return CallContext.CURRENT.get();
  }

  String route();

  Map<String, String> headers();

  /// The id that the client has given itself.
  String client();

  /// The requests as plain values, which need no closing.
  Flux<Message> requests();

  /// The only request, as a plain value. None, or a second, is `INVALID_ARGUMENT`.
  Mono<Message> request();

  /// Gives `use` one request after another in leased memory, on the host or the GPU, and closes
  /// each when its publisher has ended. That may emit the request itself as a reply.
  <R> Flux<R> usingRequests(Function<? super Message, ? extends Publisher<? extends R>> use);

  /// The time until the deadline, if there is one. Calls that the handler makes inherit it.
  Optional<Duration> timeLeft();

  /// Whether nobody waits for its replies: the client has hung up, the deadline has passed, or the
  /// server has stopped.
  boolean isCancelled();

  /// Sets what the client gets with the status. Trailers take up to 32 KiB together.
  void trailer(String name, String value);
}
