package io.tensorrelay.reactive.service;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import java.util.function.Consumer;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.test.StepVerifier;

/// What the tests of services assert with.
final class Statuses {
  static final Message EMPTY = Message.of();

  private Statuses() {}

  static Consumer<Throwable> is(Status status, String words) {
    return error -> {
      assertThat(error).isInstanceOf(StatusException.class);
      assertThat(error.getMessage()).startsWith(status + ": ").contains(words);
    };
  }

  static void assertFails(Publisher<?> call, Status status, String words) {
    StepVerifier.create(call).verifyErrorSatisfies(is(status, words));
  }

  static Flux<Message> count(int messages) {
    return Flux.range(0, messages).map(n -> Message.of("n", n));
  }

  static Function<Message, Integer> number() {
    return message -> message.intValue("n");
  }
}
