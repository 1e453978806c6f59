package io.tensorrelay;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;
import reactor.test.publisher.TestPublisher;

class DiscardsTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  private final AtomicInteger released = new AtomicInteger();
  private final List<Tensor> tensors = Stream.generate(this::counted).limit(3).toList();
  private final TestPublisher<Tensor> source = TestPublisher.create();

  @AfterEach
  void closeTensors() {
    tensors.forEach(Tensor::close);
  }

  @Test
  void aCancelBeforeTheSchedulerHasRunClosesWhatIsQueued() {
    Queue<Runnable> tasks = new ArrayDeque<>();

    StepVerifier.create(
            source.flux().transform(Discards.publishOn(Schedulers.fromExecutor(tasks::add))))
        .then(() -> tensors.forEach(source::next))
        .thenCancel()
        .verify(LIMIT);

    source.assertCancelled();
    assertThat(released).hasValue(tensors.size());
  }

  @Test
  void aSchedulerThatRefusesGivesAnErrorAndClosesWhatIsQueued() {
    Scheduler full =
        Schedulers.fromExecutor(_ -> {
          // These arrive while the task is being refused.
          source.next(tensors.get(1), tensors.get(2));
          throw new RejectedExecutionException("full");
        });

    StepVerifier.create(source.flux().transform(Discards.publishOn(full)))
        .then(() -> source.next(tensors.getFirst()))
        .expectError(RejectedExecutionException.class)
        .verify(LIMIT);

    assertThat(released).hasValue(tensors.size());
    source.assertCancelled();
  }

  @Test
  void elementsComeInOrderOnTheScheduler() {
    Flux<Integer> numbers = Flux.range(0, 10_000).hide();
    Thread caller = Thread.currentThread();

    StepVerifier.create(
            numbers
                .transform(Discards.publishOn(Schedulers.parallel(), 2))
                .filter(_ -> !Thread.currentThread().equals(caller)))
        .expectNextSequence(numbers.collectList().block())
        .expectComplete()
        .verify(LIMIT);
  }

  @Test
  void demandIsKeptAndAnErrorWaitsForWhatIsQueued() {
    Flux<Integer> failing = Flux.range(0, 3).concatWith(Flux.error(new IllegalStateException()));

    StepVerifier.create(failing.transform(Discards.publishOn(Schedulers.immediate())), 1)
        .expectNext(0)
        .thenRequest(2)
        .expectNext(1, 2)
        .expectError(IllegalStateException.class)
        .verify(LIMIT);
  }

  @Test
  void aCancelLeavesARunningCallbackItsTensorAndItsThread() {
    CompletableFuture<Void> entered = new CompletableFuture<>();
    CompletableFuture<Void> cancelled = new CompletableFuture<>();
    CompletableFuture<Boolean> interrupted = new CompletableFuture<>();
    Disposable subscription =
        source
            .flux()
            .transform(Discards.publishOn(Schedulers.boundedElastic()))
            .subscribe(_ -> {
              entered.complete(null);
              cancelled.join();
              interrupted.complete(Thread.interrupted());
            });
    tensors.forEach(source::next);
    assertThat(entered).succeedsWithin(LIMIT);

    subscription.dispose();
    cancelled.complete(null);

    assertThat(interrupted).succeedsWithin(LIMIT).isEqualTo(false);
    assertThat(released).hasValue(tensors.size() - 1);
    tensors.getFirst().close();
    assertThat(released).hasValue(tensors.size());
  }

  @Test
  void everyWayOfEndingGivesTheWorkerBack() {
    for (Flux<Integer> numbers :
        List.<Flux<Integer>>of(
            Flux.just(1),
            Flux.never(),
            Flux.range(0, 9),
            Flux.just(-1),
            Flux.error(new IllegalStateException()))) {
      Scheduler.Worker worker = Schedulers.immediate().createWorker();
      Scheduler one =
          new Scheduler() {
            @Override
            public Disposable schedule(Runnable task) {
              return worker.schedule(task);
            }

            @Override
            public Worker createWorker() {
              return worker;
            }
          };

      numbers
          .transform(Discards.publishOn(one))
          .map(DiscardsTest::fatalIfNegative)
          .take(2, false)
          .onErrorComplete()
          .subscribe()
          .dispose();

      assertThat(worker.isDisposed()).isTrue();
    }
  }

  @Test
  void aPrefetchOfNothingIsRefused() {
    assertThatIllegalArgumentException()
        .isThrownBy(() -> Discards.publishOn(Schedulers.immediate(), 0))
        .withMessageContaining("prefetch");
  }

  @Test
  void aFatalErrorInACallbackIsSignalled() {
    StepVerifier.create(
            Flux.just(-1)
                .transform(Discards.publishOn(Schedulers.parallel()))
                .map(DiscardsTest::fatalIfNegative))
        .expectError(UnsatisfiedLinkError.class)
        .verify(LIMIT);
  }

  @Test
  void aRefusalCarriesTheErrorThatItKeptBack() {
    IllegalStateException cause = new IllegalStateException();
    Scheduler full =
        Schedulers.fromExecutor(_ -> {
          throw new RejectedExecutionException("full");
        });

    StepVerifier.create(Flux.error(cause).transform(Discards.publishOn(full)))
        .expectErrorSatisfies(e -> assertThat(e.getSuppressed()).contains(cause))
        .verify(LIMIT);
  }

  @Test
  void anElementThatRacesACancelIsDeliveredOrDiscardedAndNeverBoth() {
    for (int round = 0; round < 20_000; round++) {
      AtomicIntegerArray outcomes = new AtomicIntegerArray(32);
      // A compliant one would itself drop what is sent after the cancel.
      TestPublisher<Integer> numbers =
          TestPublisher.createNoncompliant(TestPublisher.Violation.DEFER_CANCELLATION);
      CompletableFuture<?> taken =
          numbers
              .flux()
              .transform(Discards.publishOn(Schedulers.single()))
              .doOnNext(outcomes::incrementAndGet)
              .doOnDiscard(Integer.class, outcomes::incrementAndGet)
              .take(1 + round % 16, false)
              .collectList()
              .toFuture();
      IntStream.range(0, outcomes.length()).forEach(numbers::next);
      assertThat(taken).succeedsWithin(LIMIT);

      assertThat(IntStream.range(0, outcomes.length()).map(outcomes::get)).containsOnly(1);
    }
  }

  private static int fatalIfNegative(int number) {
    if (number < 0) {
      throw new UnsatisfiedLinkError("negative");
    }
    return number;
  }

  private Tensor counted() {
    return Tensor.wrap(
        Arena.ofAuto().allocate(1), DType.UINT8, Shape.of(1), released::incrementAndGet);
  }
}
