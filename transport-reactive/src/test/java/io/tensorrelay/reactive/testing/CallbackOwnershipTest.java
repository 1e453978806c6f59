package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// What a subscriber would have to close is closed for it, if it cancels before its callback runs.
class CallbackOwnershipTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);
  private static final TransferOptions PATIENT = TransferOptions.within(Duration.ofHours(1));

  private final AtomicBoolean holdNext = new AtomicBoolean();
  private final CompletableFuture<Runnable> held = new CompletableFuture<>();
  private final Scheduler callbacks =
      Schedulers.fromExecutor(task -> {
        if (holdNext.getAndSet(false)) {
          held.complete(task);
        } else {
          task.run();
        }
      });
  private final TestRelays relays = TestRelays.pair(builder -> builder.callbacksOn(callbacks));
  private final Relay relay = relays.rank(0);

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void anAllocationThatIsCancelledBeforeItsCallbackIsFreed() {
    cancelBeforeCallback(relay.allocateAsync(DType.UINT8, Shape.of(64), Device.cpu()));

    assertThat(Pair.stats(relay)).isEqualTo(RelayStats.IDLE);
  }

  @Test
  void aPreparedPutThatIsCancelledBeforeItsCallbackIsWithdrawn() {
    try (Tensor tensor = Numbered.tensor(relay, 1)) {
      cancelBeforeCallback(relay.prepare(1, tensor, "r", PATIENT));
    }

    Pair.awaitIdle(relay);
  }

  @Test
  void whatReachesItsCallbackStaysOpen() {
    try (Tensor tensor = relay.allocateAsync(DType.UINT8, Shape.of(64), Device.cpu()).block(LIMIT);
        PutOperation put = relay.prepare(1, tensor, "r", PATIENT).block(LIMIT);
        Tensor copy = relays.rank(1).allocate(DType.UINT8, Shape.of(64))) {
      relays.rank(1).get(put.offer(), copy).block(LIMIT);

      assertThat(put.completion().block(LIMIT)).isNotNull();
      assertThat(copy.toByteArray()).isEqualTo(tensor.toByteArray());
    }
  }

  private void cancelBeforeCallback(Mono<?> result) {
    holdNext.set(true);
    Disposable subscription = result.subscribe();
    assertThat(held).succeedsWithin(LIMIT);
    subscription.dispose();
    held.join().run();
  }
}
