package io.tensorrelay.internal;

import io.tensorrelay.Message;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// What both sides of a call do with its messages.
public final class CallMessages {
  private CallMessages() {}

  /// Closes each message when what `use` makes of it has ended, and any that is dropped before. A
  /// status waits for that too, unless it is the deadline.
  public static <R> Flux<R> using(
      Flux<Message> leased, Function<? super Message, ? extends Publisher<? extends R>> use) {
    return Flux.defer(() -> {
      Sinks.Empty<R> status = Sinks.empty();
      return leased
          .onErrorComplete(error -> waits(error) && status.tryEmitError(error).isSuccess())
          .<R>concatMap(message -> Flux.using(() -> message, use, Message::close))
          .doOnDiscard(Message.class, Message::close)
          .concatWith(status.asMono().doFirst(status::tryEmitEmpty));
    });
  }

  private static boolean waits(Throwable error) {
    return error instanceof StatusException ended && ended.status() != Status.DEADLINE_EXCEEDED;
  }

  /// The only message. `problem` is given "none" or "more".
  public static Mono<Message> only(
      Flux<Message> messages, Function<String, RuntimeException> problem) {
    return messages
        .index()
        .map(numbered -> {
          if (numbered.getT1() > 0) {
            throw problem.apply("more");
          }
          return numbered.getT2();
        })
        .singleOrEmpty()
        .switchIfEmpty(Mono.error(() -> problem.apply("none")));
  }
}
