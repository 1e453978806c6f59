package io.tensorrelay.reactive.engine.stream;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Discards;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Tensor;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Common operators on `receive()`, each raced against a cancellation and against an error.
class OperatorRaceTest {
  private static final int ROUNDS = 150;
  private static final int TENSORS = 24;
  private static final AtomicLong NAMES = new AtomicLong();

  private static Pair pair;

  /// How a pipeline is ended from outside, while it runs.
  enum Interruption {
    LOCAL_CANCEL,
    REMOTE_CANCEL,
    REMOTE_ERROR
  }

  /// What stands between `receive()` and a subscriber that closes what it gets.
  enum Operator {
    TAKE,
    NEXT,
    TIMEOUT,
    BUFFER,
    PUBLISH_ON,
    DISCARDS_PUBLISH_ON,
    FLAT_MAP,
    SWITCH_MAP,
    RETRY;

    Publisher<?> apply(Flux<Tensor> tensors) {
      return switch (this) {
        case TAKE -> tensors.take(5, false);
        case NEXT -> tensors.next();
        // The clock starts with the first tensor, so that there always is one for it to race.
        case TIMEOUT -> tensors.timeout(Mono.never(), _ -> Mono.delay(Duration.ofNanos(20_000)));
        case BUFFER -> tensors.buffer(5);
        case PUBLISH_ON -> tensors.publishOn(Schedulers.parallel(), 8);
        case DISCARDS_PUBLISH_ON -> tensors.transform(Discards.publishOn(Schedulers.parallel(), 8));
        case FLAT_MAP -> tensors.flatMap(Operator::checkElsewhere, 4);
        case SWITCH_MAP -> tensors.switchMap(Operator::checkElsewhere);
        case RETRY -> tensors.retry(2);
      };
    }

    private static Mono<Long> checkElsewhere(Tensor tensor) {
      return Mono.using(
          () -> tensor, held -> Mono.just(held.byteSize()).publishOn(Schedulers.parallel()));
    }
  }

  @BeforeAll
  static void connect() {
    pair = Pair.connect(builder -> builder.transport("shm").credits(4));
    // Reactor reports here what a race made it drop.
    Hooks.onErrorDropped(_ -> {});
  }

  @AfterAll
  static void close() {
    Hooks.resetOnErrorDropped();
    pair.close();
  }

  static Stream<Object[]> table() {
    return Stream.of(Operator.values())
        .flatMap(operator ->
            Stream.of(Interruption.values())
                .map(interruption -> new Object[] {operator, interruption}));
  }

  @ParameterizedTest
  @MethodSource("table")
  void everyTensorIsReleasedOnce(Operator operator, Interruption interruption) {
    raceRounds(operator, interruption, 1);
  }

  @ParameterizedTest
  @EnumSource(names = {"TAKE", "TIMEOUT", "PUBLISH_ON", "DISCARDS_PUBLISH_ON"})
  @Tag("slow")
  @Timeout(600)
  void aHundredThousandRacesWithDisposeLoseNoTensor(Operator operator) {
    for (int seed = 0; 3 * seed * ROUNDS < 100_000; seed++) {
      raceRounds(operator, Interruption.LOCAL_CANCEL, seed);
    }
  }

  private static void raceRounds(Operator operator, Interruption interruption, long seed) {
    SplittableRandom random = new SplittableRandom(seed);
    List<AtomicInteger> releases = new CopyOnWriteArrayList<>();
    AtomicInteger arrived = new AtomicInteger();
    Queue<Tensor> keptFromCleaner = new ConcurrentLinkedQueue<>();
    Consumer<Tensor> onArrival =
        tensor -> {
          arrived.incrementAndGet();
          if (operator == Operator.DISCARDS_PUBLISH_ON) {
            keptFromCleaner.add(tensor);
          }
        };
    for (int round = 0; round < ROUNDS; round++) {
      race(operator, interruption, random.nextInt(TENSORS / 3), releases, onArrival);
    }

    // What Reactor loses without discarding it is the cleaner's to reclaim.
    try {
      Pair.await(
          () -> {
            boolean idle = Pair.stats(pair.b()).equals(RelayStats.IDLE);
            if (!idle) {
              System.gc();
            }
            return idle;
          },
          () -> Pair.stats(pair.b()));
    } finally {
      Reference.reachabilityFence(keptFromCleaner);
    }
    Pair.awaitIdle(pair.a());
    Pair.await(
        () -> releases.stream().allMatch(count -> count.get() > 0), () -> "unreleased sources");
    assertThat(releases).isNotEmpty().allSatisfy(count -> assertThat(count).hasValue(1));
    assertThat(arrived).hasPositiveValue();
  }

  private static void race(
      Operator operator,
      Interruption interruption,
      int after,
      List<AtomicInteger> releases,
      Consumer<Tensor> onArrival) {
    String name = "race-" + NAMES.incrementAndGet();
    CompletableFuture<Void> reached = new CompletableFuture<>();
    AtomicInteger seen = new AtomicInteger();
    try (TensorStream out = pair.a().stream(1, name);
        TensorStream in = pair.b().stream(0, name)) {
      CompletableFuture<?> sent =
          out.send(Flux.range(0, TENSORS).map(number -> counted(number, releases)))
              .then()
              .onErrorComplete()
              .toFuture();
      Flux<Tensor> tensors =
          in.receive()
              .doOnNext(tensor -> {
                onArrival.accept(tensor);
                if (seen.incrementAndGet() > after) {
                  reached.complete(null);
                }
              });
      CompletableFuture<?> consumed =
          Flux.from(operator.apply(tensors))
              .doOnNext(Discards::closeElement)
              .transform(Discards::close)
              .then()
              .onErrorComplete()
              .toFuture();
      CompletableFuture.anyOf(reached, consumed).join();
      switch (interruption) {
        case LOCAL_CANCEL -> consumed.cancel(true);
        case REMOTE_CANCEL -> out.cancel("raced");
        case REMOTE_ERROR -> out.fail(new IllegalStateException("raced"));
      }
      CompletableFuture.allOf(sent, consumed.exceptionally(_ -> null)).join();
    }
  }

  private static Tensor counted(int number, List<AtomicInteger> releases) {
    Tensor pooled = Numbered.tensor(pair.a(), number);
    AtomicInteger count = new AtomicInteger();
    releases.add(count);
    return Tensor.wrap(
        pooled.segment(),
        pooled.dtype(),
        pooled.shape(),
        () -> {
          count.incrementAndGet();
          pooled.close();
        });
  }
}
