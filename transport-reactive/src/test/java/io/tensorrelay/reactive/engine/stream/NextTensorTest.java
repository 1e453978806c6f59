package io.tensorrelay.reactive.engine.stream;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.testing.TestRelays;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// Waiting for one tensor with a deadline loses none.
class NextTensorTest {
  private static final Duration LIMIT = Duration.ofSeconds(20);

  @ParameterizedTest
  @CsvSource({"false,false", "true,false", "true,true"})
  void deadlinesThatRaceWithArrivalsLoseNothing(boolean named, boolean onScheduler) {
    try (Pair pair =
        Pair.connect(builder -> {
          builder.idleStrategy(IdleStrategy.PARK);
          if (onScheduler) {
            builder.callbacksOn(Schedulers.boundedElastic());
          }
        })) {
      TensorSink sink = named ? pair.a().stream(1, "s") : pair.a();
      TensorSource source = named ? pair.b().stream(0, "s") : pair.b();
      var sent = sink.send(Numbered.range(pair.a(), 500)).then().toFuture();
      List<Integer> arrived = new ArrayList<>();
      int timeouts = 0;
      for (int n = 0; arrived.size() < 500; n++) {
        try {
          Duration deadline = Duration.ofNanos(1L << (n % 22));
          arrived.add(source.nextTensor(deadline).map(Numbered::take).block(LIMIT));
        } catch (RelayTimeoutException e) {
          timeouts++;
        }
      }

      sent.join();
      assertThat(arrived).isEqualTo(IntStream.range(0, 500).boxed().toList());
      assertThat(timeouts).isPositive();
    }
  }

  @Test
  void itTimesOutByNameAndIsEmptyAtTheEnd() {
    try (TestRelays relays = TestRelays.pair();
        TensorStream in = relays.rank(1).stream(0, "s")) {
      TensorStream out = relays.rank(0).stream(1, "s");
      StepVerifier.withVirtualTime(() -> in.nextMessage(Duration.ofSeconds(2)))
          .thenAwait(Duration.ofSeconds(2))
          .verifyErrorMessage("nothing came from rank 0 within 2 s");

      out.send(Numbered.range(relays.rank(0), 1)).subscribe();

      assertThat(in.nextTensor(LIMIT).map(Numbered::take).block()).isZero();
      StepVerifier.create(in.nextTensor(LIMIT)).verifyComplete();
      StepVerifier.create(in.nextTensor(Duration.ZERO)).verifyError(IllegalArgumentException.class);
    }
  }
}
