package io.tensorrelay.reactive.loop;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import reactor.test.publisher.TestPublisher;
import reactor.test.publisher.TestPublisher.Violation;
import reactor.util.context.Context;

class DeadlinesTest {
  @Test
  void aFailureThatRacesWithACancelIsNotLogged() {
    List<Throwable> dropped = new ArrayList<>();
    Consumer<Throwable> hook = dropped::add;
    TestPublisher<Boolean> reply = TestPublisher.createNoncompliant(Violation.DEFER_CANCELLATION);
    reply
        .mono()
        .transform(
            Deadlines.within(
                Duration.ofMinutes(1), () -> new RelayTimeoutException("late", Arrival.NO)))
        .onErrorComplete()
        .contextWrite(Context.of("reactor.onErrorDropped.local", hook))
        .subscribe()
        .dispose();

    reply.error(new IllegalStateException("the store has closed"));

    assertThat(dropped).isEmpty();
  }
}
