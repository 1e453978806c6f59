package io.tensorrelay.reactive.engine.credit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;

/// One credit, held by a put that is finishing on the relay's thread, and two puts that wait for
/// it.
class CreditRaceTest {
  private static final int BYTES = 100_000;

  private final SplittableRandom random = new SplittableRandom(1);

  private static Pair connect() {
    Pair pair = Pair.connect(builder -> builder.transport("shm").credits(1));
    var _ = pair.b().receive().subscribe(Tensor::close, _ -> {});
    return pair;
  }

  private void spin() {
    for (long untilNs = System.nanoTime() + random.nextLong(100_000);
        System.nanoTime() - untilNs < 0; ) {
      Thread.onSpinWait();
    }
  }

  @Test
  void theSecondWaiterGetsTheCreditWheneverTheFirstIsCancelled() {
    try (Pair pair = connect()) {
      try (Tensor tensor = Numbered.tensor(pair.a(), 1, BYTES, Device.cpu())) {
        for (int round = 0; round < 2000; round++) {
          CompletableFuture<Completion> holder = pair.a().put(tensor).toFuture();
          Disposable first = pair.a().put(tensor).subscribe();
          CompletableFuture<Completion> second = pair.a().put(tensor).toFuture();
          spin();
          first.dispose();

          assertThat(Pair.stats(pair.a()).creditsInUse()).isBetween(0, 1);
          assertThat(CompletableFuture.allOf(holder, second)).succeedsWithin(Meeting.LIMIT);
        }
      }
      Pair.awaitIdle(pair.a(), pair.b());
    }
  }

  @Test
  void everyWaiterGetsTheCreditOrAnErrorWheneverTheRelayCloses() {
    for (int round = 0; round < 20; round++) {
      try (Pair pair = connect()) {
        try (Tensor tensor = Numbered.tensor(pair.a(), 1, BYTES, Device.cpu())) {
          pair.a().put(tensor).block(Meeting.LIMIT);
          List<CompletableFuture<Void>> puts =
              Stream.generate(() ->
                      pair.a()
                          .put(tensor)
                          .then()
                          .onErrorComplete(RelayClosedException.class)
                          .toFuture())
                  .limit(3)
                  .toList();
          spin();
          pair.a().closeGracefully(Duration.ZERO).block(Meeting.LIMIT);

          puts.forEach(put -> assertThat(put).succeedsWithin(Meeting.LIMIT));
        }
        Pair.awaitIdle(pair.a());
      }
    }
  }
}
