package io.tensorrelay.reactive.testing;

import static io.tensorrelay.reactive.testing.CallbackRelays.pair;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.TensorStream;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// How a handler starts, ends and is interrupted under `callbacksOn`.
class CallbackHandlerTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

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
}
