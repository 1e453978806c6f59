package io.tensorrelay.reactive.testing;

import static io.tensorrelay.reactive.testing.CallbackRelays.pair;
import static io.tensorrelay.reactive.testing.CallbackRelays.world;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// `callbacksOn` changes the thread of a relay's signals, and nothing else.
class CallbackSchedulerTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  private final List<Integer> arrived = new ArrayList<>();

  @Test
  void sendMovesOnlyAsManyAsItsSubscriberHasRequested() {
    try (TestRelays relays = pair(Schedulers.immediate())) {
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
    try (TestRelays relays = pair(Schedulers.fromExecutor(tasks::add))) {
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
    try (TestRelays relays = pair(Schedulers.boundedElastic());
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
    try (TestRelays relays = pair(two);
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

  /// A worker counts as load on its thread, and would bring back the stall of the test above.
  @Test
  void aWorkerIsHeldOnlyForOneSignalAndLetGoBeforeTheNext() {
    CountingScheduler scheduler = new CountingScheduler();
    try (TestRelays relays = pair(scheduler)) {
      Disposable serving =
          relays
              .rank(0)
              .serve(stream -> stream.receive().map(Numbered::take).doOnNext(arrived::add));
      try (TensorStream stream = relays.rank(1).stream(0, "request")) {
        assertThat(scheduler.tasks).as("the handler's start").hasSize(1);
        scheduler.runAll();
        assertThat(scheduler.held).isZero();

        stream.send(Numbered.range(relays.rank(1), 3)).blockLast(LIMIT);
        scheduler.runAll();
      }
      serving.dispose();
      assertThat(arrived).containsExactly(0, 1, 2);

      Disposable receiving = receive(relays);
      Disposable sending =
          relays
              .rank(0)
              .send(Numbered.range(relays.rank(0), 3).concatWith(Mono.never()))
              .subscribe();
      scheduler.runAll();
      int heldWhileSending = scheduler.held;
      sending.dispose();
      receiving.dispose();

      assertThat(arrived).hasSize(6);
      assertThat(heldWhileSending).isZero();
      assertThat(scheduler.held).as("each worker is disposed of once").isZero();
      assertThat(scheduler.mostHeld).isOne();
    }
  }

  /// What `boundedElastic` is on virtual threads. Its workers share a count of their users.
  @Test
  void aThreadPerTaskSchedulerDropsNoSignal() {
    Scheduler one =
        new Schedulers.Factory() {}.newThreadPerTaskBoundedElastic(
            1, 10_000, Thread.ofVirtual().factory());
    one.init();
    try (TestRelays relays = pair(one);
        Tensor tensor = Numbered.tensor(relays.rank(0), 1)) {
      CompletableFuture<Void> queued = new CompletableFuture<>();
      Disposable receiving = receive(relays);
      CompletableFuture<Completion> first =
          relays.rank(0).put(tensor).doOnNext(_ -> queued.join()).toFuture();
      CompletableFuture<Completion> second = relays.rank(0).put(tensor).toFuture();
      queued.complete(null);
      receiving.dispose();

      assertThat(first).succeedsWithin(LIMIT);
      assertThat(second).succeedsWithin(LIMIT);
    } finally {
      one.dispose();
    }
  }

  @Test
  void aMessageThatACancelTookBackWaitsForASubscriberThatItSuits() {
    Deque<Runnable> tasks = new ArrayDeque<>();
    try (TestRelays relays = world(2, Schedulers.fromExecutor(tasks::add));
        Message two =
            Message.of(Numbered.tensor(relays.rank(1), 1), Numbered.tensor(relays.rank(1), 2))) {
      Relay receiver = relays.rank(0);
      Disposable first = receiver.messages().subscribe(Message::close);
      relays.rank(1).to(0).put(two).block(LIMIT);
      first.dispose();

      var unsuited = receiver.receive().then().toFuture();
      var suited = receiver.messages().next().toFuture();
      while (!tasks.isEmpty()) {
        tasks.removeLast().run();
      }

      assertThatThrownBy(unsuited::join).hasMessageContaining("take that with messages()");
      assertThat(suited.join().tensors().stream().map(Numbered::take)).containsExactly(1, 2);
    }
  }

  @Test
  void aSnapshotDoesNotWaitForAStuckScheduler() {
    Queue<Runnable> tasks = new ArrayDeque<>();
    try (TestRelays relays = pair(Schedulers.fromExecutor(tasks::add))) {
      Disposable receiving = relays.rank(0).receive().take(1).subscribe(Tensor::close);
      Numbered.put(relays.rank(1), 1).block(LIMIT);

      CompletableFuture<String> snapshot =
          relays.rank(0).snapshot().map(Object::toString).toFuture();
      String early = snapshot.getNow("nothing yet");
      while (!tasks.isEmpty()) {
        tasks.remove().run();
      }
      receiving.dispose();
      assertThat(early).endsWith("its subscriber has not taken what was emitted");
    }
  }

  @Test
  void aFatalErrorInAPutsCallbackReachesItsSubscriber() {
    Error fatal = new NoClassDefFoundError("missing");
    try (TestRelays relays = pair(Schedulers.boundedElastic());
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
}
