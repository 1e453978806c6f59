package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;
import reactor.test.publisher.TestPublisher;
import reactor.test.publisher.TestPublisher.Violation;
import reactor.util.context.Context;

class DeadlinesTest {
  @Test
  void aFailureThatRacesWithACancelIsNotLogged() {
    List<Throwable> dropped = new ArrayList<>();
    Consumer<Throwable> hook = dropped::add;
    TestPublisher<Boolean> reply = TestPublisher.createNoncompliant(Violation.DEFER_CANCELLATION);
    within(reply.mono())
        .onErrorComplete()
        .contextWrite(Context.of("reactor.onErrorDropped.local", hook))
        .subscribe()
        .dispose();

    reply.error(new IllegalStateException("the store has closed"));

    assertThat(dropped).isEmpty();
  }

  @Test
  void anEndNeedsNoDemand() {
    StepVerifier.create(within(Mono.empty().hide()), 0).verifyComplete();
    StepVerifier.create(within(Mono.error(new IllegalStateException()).hide()), 0)
        .verifyError(IllegalStateException.class);
  }

  private static <T> Mono<T> within(Mono<T> source) {
    return source.transform(
        Deadlines.within(
            Duration.ofSeconds(10), () -> new RelayTimeoutException("late", Arrival.NO)));
  }
}
