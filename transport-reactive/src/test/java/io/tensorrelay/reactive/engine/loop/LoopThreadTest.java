package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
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
  void noStrategyLosesARingOfTheDoorbell(IdleStrategy strategy) {
    try (Pair pair = Pair.connect(builder -> builder.transport("shm").idleStrategy(strategy))) {
      CompletableFuture<Long> arrived =
          pair.b().receive().map(Numbered::take).take(200).count().toFuture();

      // A lost wake-up costs up to a second, so a few hundred would pass the time limit.
      IntStream.range(0, 200).forEach(number -> Numbered.put(pair.a(), number).block());

      assertThat(arrived.join()).isEqualTo(200);
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"BACK_OFF", "PARK"})
  void aCommandWakesAThreadThatWouldParkForAnHour(IdleStrategy strategy) {
    LoopThread thread = new LoopThread("parking", strategy, Duration.ofHours(1).toNanos());
    thread.start();
    try {
      for (int round = 0; round < 5; round++) {
        Pair.await(thread::isParked, () -> "awake");
        assertThat(thread.loop().call(() -> "woken").block(Duration.ofSeconds(30)))
            .isEqualTo("woken");
      }
    } finally {
      thread.finish().subscribe();
    }
  }

  @Test
  void aTurnVisitsOnlyThePollersThatAreAwake() {
    AtomicLong clock = new AtomicLong();
    AtomicInteger visits = new AtomicInteger();
    Loop loop = new Loop(clock::get, () -> {}, 10);
    List<Waker> wakers = Stream.generate(() -> loop.register(sleepy(visits))).limit(1000).toList();
    wakers.forEach(Waker::wake);
    loop.turn();
    clock.set(10);
    loop.turn();
    assertThat(visits.getAndSet(0)).isEqualTo(2000);

    loop.turn();
    wakers.get(7).wake();
    loop.turn();
    assertThat(visits).hasValue(1);
  }

  private static Poller sleepy(AtomicInteger visits) {
    return new Poller() {
      @Override
      public int poll() {
        visits.incrementAndGet();
        return 0;
      }

      @Override
      public boolean isBusy() {
        return false;
      }

      @Override
      public boolean trySleep() {
        return true;
      }
    };
  }
}
