package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.support.Numbered;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;

class AlarmTest {
  @Test
  void aCallShowsItsEffectsAlsoWhileATimerIsFiring() throws InterruptedException {
    Thread caller = Thread.currentThread();
    CountDownLatch firing = new CountDownLatch(1);
    AtomicBoolean calling = new AtomicBoolean();
    AtomicBoolean returned = new AtomicBoolean();
    try (TestRelays relays = TestRelays.pair()) {
      Numbered.put(
              relays.rank(0),
              relays.rank(0).to(1),
              1,
              TransferOptions.within(Duration.ofMillis(200)))
          .subscribe(
              null,
              _ -> {
                firing.countDown();
                while (!caller.equals(Thread.currentThread())
                    && !returned.get()
                    && !(calling.get() && caller.getState() == Thread.State.TIMED_WAITING)) {
                  Thread.onSpinWait();
                }
              });
      firing.await();

      calling.set(true);
      boolean done = relays.rank(0).stats().toFuture().isDone();
      returned.set(true);

      assertThat(done).isTrue();
    }
  }
}
