package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// `callbacksOn` changes the thread of a sender's signals, and nothing else.
class CallbackSchedulerTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  private final List<Integer> arrived = new ArrayList<>();

  @Test
  void sendMovesOnlyAsManyAsItsSubscriberHasRequested() {
    try (TestRelays relays = sendingOn(Schedulers.immediate())) {
      Relay sender = relays.rank(0);
      Disposable receiving = receive(relays);

      StepVerifier.create(sender.send(Numbered.range(sender, 1000)), 0)
          .then(() -> assertThat(arrived).isEmpty())
          .thenRequest(3)
          .expectNextCount(3)
          .then(() -> assertThat(arrived).hasSize(3))
          .thenRequest(600)
          .expectNextCount(600)
          .then(() -> assertThat(arrived).hasSize(603))
          .thenCancel()
          .verify(LIMIT);
      receiving.dispose();
    }
  }

  @Test
  void aSchedulerThatFallsBehindHoldsSendBack() {
    Queue<Runnable> tasks = new ArrayDeque<>();
    try (TestRelays relays = sendingOn(Schedulers.fromExecutor(tasks::add))) {
      Relay sender = relays.rank(0);
      Disposable receiving = receive(relays);
      CompletableFuture<Long> completions =
          sender.send(Numbered.range(sender, 1000)).count().toFuture();
      assertThat(arrived).hasSizeBetween(1, 256);

      while (!tasks.isEmpty()) {
        tasks.remove().run();
      }
      receiving.dispose();
      assertThat(completions).isCompletedWithValue(1000L);
      assertThat(arrived).isEqualTo(IntStream.range(0, 1000).boxed().toList());
    }
  }

  @Test
  void aCancelDoesNotInterruptAPutsCallback() {
    try (TestRelays relays = sendingOn(Schedulers.boundedElastic());
        Tensor tensor = Numbered.tensor(relays.rank(0), 1)) {
      CompletableFuture<Void> entered = new CompletableFuture<>();
      CompletableFuture<Void> cancelled = new CompletableFuture<>();
      CompletableFuture<Boolean> interrupted = new CompletableFuture<>();
      Disposable receiving = receive(relays);
      Disposable putting =
          relays
              .rank(0)
              .put(tensor)
              .doOnNext(_ -> {
                entered.complete(null);
                cancelled.join();
                interrupted.complete(Thread.interrupted());
              })
              .subscribe();

      assertThat(entered).succeedsWithin(LIMIT);
      putting.dispose();
      cancelled.complete(null);
      receiving.dispose();
      assertThat(interrupted).succeedsWithin(LIMIT).isEqualTo(false);
    }
  }

  @Test
  void aCallbackMayBlockForAnotherSignalWhileOtherOperationsWait() {
    Scheduler two = Schedulers.newBoundedElastic(2, 100, "callbacks");
    try (TestRelays relays = sendingOn(two);
        Tensor tensor = Numbered.tensor(relays.rank(0), 1)) {
      Relay sender = relays.rank(0);
      TensorStream unheard = sender.stream(1, "unheard");
      CompletableFuture<Completion> nested =
          sender.put(tensor).map(_ -> sender.put(tensor).block(LIMIT)).toFuture();
      // More than there are threads, all of which they would seem to keep busy.
      Disposable waiting = Flux.range(0, 3).flatMap(_ -> unheard.put(tensor)).subscribe();
      Disposable receiving = receive(relays);

      assertThat(nested).succeedsWithin(LIMIT);
      waiting.dispose();
      unheard.cancel("done");
      receiving.dispose();
    } finally {
      two.dispose();
    }
  }

  @Test
  void aFatalErrorInAPutsCallbackReachesItsSubscriber() {
    Error fatal = new NoClassDefFoundError("missing");
    try (TestRelays relays = sendingOn(Schedulers.boundedElastic());
        Tensor tensor = Numbered.tensor(relays.rank(0), 1)) {
      Disposable receiving = receive(relays);

      StepVerifier.create(
              relays
                  .rank(0)
                  .put(tensor)
                  .map(_ -> {
                    throw fatal;
                  }))
          .expectErrorMatches(fatal::equals)
          .verify(LIMIT);
      receiving.dispose();
    }
  }

  private Disposable receive(TestRelays relays) {
    return relays.rank(1).receive().map(Numbered::take).subscribe(arrived::add);
  }

  private static TestRelays sendingOn(Scheduler callbacks) {
    return TestRelays.of(
        2,
        (builder, rank) -> {
          if (rank == 0) {
            builder.callbacksOn(callbacks);
          }
        });
  }
}
