package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.Disposables;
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
  void aHandlerThatHasEndedIsNotInterrupted() {
    // Each task has run by the time the relay gets hold of it, and may still be cleaning up.
    List<Disposable> scheduled = new ArrayList<>();
    Scheduler quick =
        new CountingScheduler() {
          @Override
          public Disposable schedule(Runnable task) {
            task.run();
            scheduled.add(Disposables.single());
            return scheduled.getLast();
          }
        };
    try (TestRelays relays = pair(quick)) {
      Disposable serving =
          relays
              .rank(0)
              .serve(stream ->
                  stream.name().equals("good")
                      ? Mono.empty()
                      : Mono.error(new IllegalStateException("bad request")));
      StepVerifier.create(relays.rank(1).stream(0, "good").receive())
          .expectComplete()
          .verify(LIMIT);
      StepVerifier.create(relays.rank(1).stream(0, "bad").receive()).expectError().verify(LIMIT);
      serving.dispose();
    }
    assertThat(scheduled).hasSize(2).noneMatch(Disposable::isDisposed);
  }

  @Test
  void aHandlerWhoseStreamIsCancelledFirstNeverStartsAndFreesItsPlace() {
    CountingScheduler scheduler = new CountingScheduler();
    List<String> started = new ArrayList<>();
    try (TestRelays relays = pair(scheduler)) {
      Disposable serving = relays.rank(0).serve(stream -> Mono.just(started.add(stream.name())), 1);
      relays.rank(1).stream(0, "first").cancel("no longer wanted");
      TensorStream second = relays.rank(1).stream(0, "second");
      scheduler.runAll();
      second.close();
      serving.dispose();
    }
    assertThat(started).containsExactly("second");
  }

  @Test
  void aHandlerWhoseStreamIsCancelledAsItStartsIsCancelled() {
    CountingScheduler scheduler = new CountingScheduler();
    CompletableFuture<Void> cancelled = new CompletableFuture<>();
    try (TestRelays relays = pair(scheduler)) {
      Disposable serving =
          relays
              .rank(0)
              .serve(stream -> {
                relays.rank(1).stream(0, stream.name()).cancel("no longer wanted");
                return Mono.never().doOnCancel(() -> cancelled.complete(null));
              });
      relays.rank(1).stream(0, "request");
      scheduler.runAll();

      assertThat(cancelled).isCompleted();
      serving.dispose();
    }
  }

  @Test
  void aHandlerThatBlocksIsInterruptedWhenItsStreamIsCancelled() {
    Blocker blocker = new Blocker();
    try (TestRelays relays = pair(Schedulers.boundedElastic())) {
      Disposable serving =
          relays
              .rank(0)
              .serve(_ -> {
                blocker.run();
                return Mono.empty();
              });
      TensorStream stream = relays.rank(1).stream(0, "request");
      assertThat(blocker.entered).succeedsWithin(LIMIT);

      stream.cancel("no longer wanted");
      assertThat(blocker.interrupted).succeedsWithin(LIMIT);
      serving.dispose();
    }
  }

  @Test
  void aCancelledHandlersCleanUpMayWaitForItsBlockedStart() {
    CompletableFuture<Void> cleanedUp = new CompletableFuture<>();
    Blocker blocker = new Blocker();
    Mono<Void> work =
        Mono.<Void>fromRunnable(blocker)
            .doFinally(_ -> {
              assertThat(blocker.interrupted).succeedsWithin(LIMIT);
              cleanedUp.complete(null);
            });
    try (TestRelays relays = pair(Schedulers.boundedElastic())) {
      Disposable serving = relays.rank(0).serve(_ -> work);
      TensorStream stream = relays.rank(1).stream(0, "request");
      assertThat(blocker.entered).succeedsWithin(LIMIT);

      stream.cancel("no longer wanted");
      assertThat(cleanedUp).succeedsWithin(LIMIT);
      serving.dispose();
    }
  }

  @Test
  void aCancelledStartThatBlocksAgainIsInterruptedAgain() {
    List<Blocker> blockers = List.of(new Blocker(), new Blocker(), new Blocker());
    try (TestRelays relays =
        TestRelays.pair(builder ->
            builder.callbacksOn(Schedulers.boundedElastic()).closeTimeout(Duration.ofMillis(50)))) {
      Disposable serving =
          relays.rank(0).serve(_ -> Mono.fromRunnable(() -> blockers.forEach(Blocker::run)));
      TensorStream stream = relays.rank(1).stream(0, "request");
      assertThat(blockers.getFirst().entered).succeedsWithin(LIMIT);

      stream.cancel("no longer wanted");
      assertThat(blockers.getLast().interrupted).succeedsWithin(LIMIT);
      serving.dispose();
    }
  }

  @Test
  void aCancelledStartLeavesNoInterruptForItsThreadsNextTask() {
    Blocker blocker = new Blocker();
    CompletableFuture<Boolean> leftInterrupted = new CompletableFuture<>();
    Scheduler plain =
        Schedulers.fromExecutor(task ->
            Thread.startVirtualThread(() -> {
              task.run();
              leftInterrupted.complete(Thread.interrupted());
            }));
    try (TestRelays relays =
        TestRelays.pair(
            builder -> builder.callbacksOn(plain).closeTimeout(Duration.ofMillis(50)))) {
      Disposable serving =
          relays
              .rank(0)
              .serve(_ -> {
                blocker.run();
                Thread.currentThread().interrupt();
                return Mono.empty();
              });
      TensorStream stream = relays.rank(1).stream(0, "request");
      assertThat(blocker.entered).succeedsWithin(LIMIT);

      stream.cancel("no longer wanted");
      assertThat(leftInterrupted).succeedsWithin(LIMIT).isEqualTo(false);
      serving.dispose();
    }
  }

  @Test
  void aHandlerMayEndElsewhereWhenTheCloseTimeoutIsEndless() {
    CompletableFuture<Void> end = new CompletableFuture<>();
    CompletableFuture<Void> entered = new CompletableFuture<>();
    CompletableFuture<Void> leave = new CompletableFuture<>();
    Mono<Void> blocking =
        Mono.fromRunnable(() -> {
          entered.complete(null);
          leave.join();
        });
    try (TestRelays relays =
        TestRelays.pair(builder ->
            builder
                .callbacksOn(Schedulers.boundedElastic())
                .closeTimeout(ChronoUnit.FOREVER.getDuration()))) {
      Disposable serving = relays.rank(0).serve(_ -> Mono.fromFuture(end).or(blocking));
      CompletableFuture<Void> received =
          relays.rank(1).stream(0, "request").receive().then().toFuture();
      assertThat(entered).succeedsWithin(LIMIT);

      end.complete(null);
      leave.complete(null);
      assertThat(received).succeedsWithin(LIMIT);
      serving.dispose();
    }
  }

  @Test
  void aStartThatStillBlocksAfterItsHandlerEndedElsewhereIsInterrupted() {
    CompletableFuture<Void> end = new CompletableFuture<>();
    Blocker blocker = new Blocker();
    try (TestRelays relays =
        TestRelays.pair(builder ->
            builder.callbacksOn(Schedulers.boundedElastic()).closeTimeout(Duration.ofMillis(50)))) {
      Disposable serving =
          relays.rank(0).serve(_ -> Mono.fromFuture(end).or(Mono.fromRunnable(blocker)));
      CompletableFuture<Void> received =
          relays.rank(1).stream(0, "request").receive().then().toFuture();
      assertThat(blocker.entered).succeedsWithin(LIMIT);

      end.complete(null);
      assertThat(blocker.interrupted).succeedsWithin(LIMIT);
      assertThat(received).succeedsWithin(LIMIT);
      serving.dispose();
    }
  }

  @Test
  void thePeerHearsOfAHandlersFatalErrorOrRefusedStart() {
    Scheduler one = Schedulers.newBoundedElastic(1, 100, "callbacks");
    try (TestRelays relays = pair(one)) {
      Disposable serving =
          relays
              .rank(0)
              .serve(
                  _ -> {
                    throw new NoClassDefFoundError("missing");
                  },
                  1);
      StepVerifier.create(relays.rank(1).stream(0, "first").receive())
          .expectErrorSatisfies(error -> assertThat(error).hasMessageContaining("missing"))
          .verify(LIMIT);

      one.dispose();
      StepVerifier.create(relays.rank(1).stream(0, "second").receive())
          .expectErrorSatisfies(error ->
              assertThat(error).hasMessageContainingAll("failed stream 'second'", "rejected"))
          .verify(LIMIT);
      serving.dispose();
    } finally {
      one.dispose();
    }
  }

  @Test
  void anErrorDoesNotOvertakeTheCallbackBeforeIt() {
    Deque<Runnable> tasks = new ArrayDeque<>();
    try (TestRelays relays = world(3, Schedulers.fromExecutor(tasks::add));
        Message two =
            Message.of(Numbered.tensor(relays.rank(1), 1), Numbered.tensor(relays.rank(1), 2))) {
      Relay receiver = relays.rank(0);
      Disposable first = receiver.messages().subscribe(Message::close);
      relays.rank(1).to(0).put(two).block(LIMIT);
      first.dispose();

      List<String> signals = new ArrayList<>();
      receiver
          .receive()
          .map(Numbered::take)
          .subscribe(n -> signals.add("next " + n), _ -> signals.add("error"));
      Numbered.put(relays.rank(2), relays.rank(2).to(0), 7, TransferOptions.DEFAULT).block(LIMIT);
      // The message of two comes back from the cancelled subscriber, and does not suit the new one.
      tasks.removeFirst().run();
      while (!tasks.isEmpty()) {
        tasks.removeLast().run();
      }

      receiver.from(1).messages().take(1).subscribe(Message::close);
      while (!tasks.isEmpty()) {
        tasks.removeFirst().run();
      }
      assertThat(signals).containsExactly("next 7", "error");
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
      assertThat(early).endsWith("its callback has not returned");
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

  private static TestRelays pair(Scheduler callbacks) {
    return world(2, callbacks);
  }

  /// Only rank 0 has the scheduler.
  private static TestRelays world(int size, Scheduler callbacks) {
    return TestRelays.of(
        size,
        (builder, rank) -> {
          if (rank == 0) {
            builder.callbacksOn(callbacks);
          }
        });
  }

  /// Blocks until it is interrupted.
  private static final class Blocker implements Runnable {
    final CompletableFuture<Void> entered = new CompletableFuture<>();
    final CompletableFuture<Void> interrupted = new CompletableFuture<>();

    @Override
    public void run() {
      entered.complete(null);
      try {
        new Semaphore(0).acquire();
      } catch (InterruptedException e) {
        interrupted.complete(null);
      }
    }
  }

  /// Runs its tasks when told to, and counts the workers that are not disposed.
  private static class CountingScheduler implements Scheduler {
    final Queue<Runnable> tasks = new ArrayDeque<>();
    int held;
    int mostHeld;

    void runAll() {
      while (!tasks.isEmpty()) {
        tasks.remove().run();
      }
    }

    @Override
    public Disposable schedule(Runnable task) {
      tasks.add(task);
      return Disposables.single();
    }

    @Override
    public Worker createWorker() {
      mostHeld = Math.max(mostHeld, ++held);
      return new Worker() {
        @Override
        public Disposable schedule(Runnable task) {
          return CountingScheduler.this.schedule(task);
        }

        @Override
        public void dispose() {
          held--;
        }
      };
    }
  }
}
