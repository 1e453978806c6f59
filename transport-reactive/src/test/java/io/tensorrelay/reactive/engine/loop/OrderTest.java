package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/// Timers and commands each wait in one of two places, which must not show in their order.
class OrderTest {
  private final Random random = new Random(1);

  @Test
  void theEarliestTimerIsAlwaysFound() {
    Timers timers = new Timers();
    List<Timer> all = Stream.generate(() -> Timer.of(() -> {})).limit(50).toList();
    Map<Timer, Long> scheduled = new HashMap<>();
    for (long now = 0; now < 20_000; now++) {
      Timer timer = all.get(random.nextInt(all.size()));
      if (random.nextInt(3) == 0) {
        timers.cancel(timer);
        scheduled.remove(timer);
      } else {
        scheduled.put(timer, now + (random.nextBoolean() ? 100 : random.nextInt(200)));
        timers.schedule(timer, scheduled.get(timer));
      }
      assertThat(scheduled.get(timers.earliest()))
          .isEqualTo(scheduled.isEmpty() ? null : Collections.min(scheduled.values()));
    }
  }

  @Test
  void commandsRunInOrderWhicheverThreadGaveThem() {
    Loop loop = new Loop(() -> 0, () -> {}, 0);
    loop.confineTo(Thread.currentThread());
    List<Integer> ran = new ArrayList<>();
    for (int i = 0; i < 20_000; i++) {
      int number = i;
      Runnable give = () -> loop.execute(() -> ran.add(number));
      if (random.nextInt(300) == 0) {
        CompletableFuture.runAsync(give).join();
      } else {
        give.run();
      }
      if (random.nextInt(300) == 0) {
        loop.turn();
      }
    }
    loop.stop();

    assertThat(ran).isEqualTo(IntStream.range(0, 20_000).boxed().toList());
  }
}
