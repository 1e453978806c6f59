package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class LoopThreadTest {
  @Test
  void theLoopsStateRefusesOtherThreads() {
    LoopThread thread = new LoopThread("owner", IdleStrategy.BACK_OFF);
    thread.start();
    try {
      assertThatThrownBy(() -> thread.loop().schedule(Timer.of(() -> {}), 1))
          .hasMessageEndingWith("touched the state of owner");
      assertThat(thread.loop().call(thread.loop()::untilNextDeadlineNs).block())
          .isEqualTo(Long.MAX_VALUE);
    } finally {
      thread.finish().block();
    }
  }

  @ParameterizedTest
  @EnumSource
  void noStrategyLosesAWakeUp(IdleStrategy strategy) {
    try (Pair pair = Pair.connect(builder -> builder.transport("shm").idleStrategy(strategy))) {
      CompletableFuture<Long> arrived =
          pair.b().receive().map(Numbered::take).take(200).count().toFuture();

      // A lost wake-up costs up to a second, so a few hundred would pass the time limit.
      IntStream.range(0, 200).forEach(number -> Numbered.put(pair.a(), number).block());

      assertThat(arrived.join()).isEqualTo(200);
    }
  }
}
