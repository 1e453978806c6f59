package io.tensorrelay.reactive.groups;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.retry.Retry;

/// Seeded mixes of operations, cancels, timeouts, retries, refusals and overwritten sources, with
/// every element checked. A seed fixes what each rank does, and the threads add the timing.
@Timeout(300)
class GroupInterleavingTest {
  private static final int SEEDS = Integer.getInteger("tensorrelay.seeds", 2);
  private static final int ROUNDS = 150;
  private static final int SIZE = 3;
  private static final int SPOILED = -1;

  private final Map<String, Integer> outcomes = new ConcurrentHashMap<>();

  private interface Part {
    void play(Group group, long seed, SplittableRandom own);
  }

  private void play(int size, String backend, Part part, String... expectedOutcomes) {
    List<String> expected = List.of(expectedOutcomes);
    // It may take more seeds to meet every outcome.
    for (long seed = 0;
        seed < SEEDS || (seed < 5L * SEEDS && !outcomes.keySet().containsAll(expected));
        seed++) {
      long chosen = seed;
      try (Ranks ranks =
          new Ranks(size, backend.equals("host") ? _ -> {} : ModelCollectives::use)) {
        ranks.all(group ->
            Mono.fromRunnable(() ->
                    part.play(group, chosen, new SplittableRandom(31 * chosen + group.rank())))
                .subscribeOn(Schedulers.boundedElastic())
                .onErrorMap(error -> new AssertionError("seed " + chosen + ", " + group, error)));
      }
    }
    assertThat(outcomes).containsKeys(expectedOutcomes);
  }

  private void count(String outcome) {
    outcomes.merge(outcome, 1, Integer::sum);
  }

  private static int[] filled(int length, int value) {
    int[] values = new int[length];
    Arrays.fill(values, value);
    return values;
  }

  private static void assertFilled(Tensor tensor, int value) {
    int[] values = tensor.toIntArray();
    assertThat(Arrays.mismatch(values, filled(values.length, value)))
        .as("the first element that is not %d", value)
        .isEqualTo(-1);
  }

  /// Cancels at a random moment and overwrites at once. Returns whether it had succeeded by then.
  private boolean cancelAndSpoil(Mono<Void> operation, Tensor tensor, SplittableRandom random) {
    CompletableFuture<Void> running = operation.toFuture();
    LockSupport.parkNanos(random.nextLong(1 << random.nextInt(1, 22)));
    if (!running.cancel(false)) {
      return !running.isCompletedExceptionally();
    }
    try {
      tensor.copyFrom(filled((int) tensor.shape().elements(), SPOILED));
    } catch (IllegalStateException stillInUse) {
      count("overwriting refused");
    }
    count("cancelled");
    tensor.released().block();
    return false;
  }

  @ParameterizedTest
  @ValueSource(strings = {"host", "model"})
  void aCollectiveGivesItsOwnRoundsResultOrAnError(String backend) {
    play(SIZE, backend, this::collectives, "succeeded", "cancelled", "refused", "failed by a peer");
  }

  private void collectives(Group group, long seed, SplittableRandom own) {
    SplittableRandom shared = new SplittableRandom(seed);
    for (int round = 1; round <= ROUNDS; round++) {
      int length = SIZE << shared.nextInt(16);
      int kind = shared.nextInt(4);
      int root = shared.nextInt(SIZE);
      int value = 100 * round + group.rank();
      try (Tensor input = group.allocate(DType.INT32, Shape.of(length));
          Tensor output =
              group.allocate(DType.INT32, Shape.of(kind == 3 ? length / SIZE : length))) {
        input.copyFrom(filled(length, value));
        int fault = own.nextInt(12);
        Tensor given = fault == 0 ? input.retain() : input;
        if (fault == 0) {
          given.close();
        }
        Mono<Void> operation =
            switch (kind) {
              case 0 -> group.broadcast(given, root);
              case 1 -> group.allReduce(given, ReduceOp.SUM);
              case 2 -> group.allReduce(given, output, ReduceOp.SUM);
              default -> group.reduceScatter(given, output, ReduceOp.SUM);
            };
        if (fault == 0) {
          assertThatThrownBy(operation::block).hasMessageContaining("closed");
          count("refused");
        } else if (fault < 3 ? cancelAndSpoil(operation, input, own) : succeeds(operation)) {
          assertFilled(kind < 2 ? input : output, kind == 0 ? 100 * round + root : 300 * round + 3);
          count("succeeded");
        }
      }
    }
  }

  private boolean succeeds(Mono<Void> operation) {
    return operation
        .thenReturn(true)
        .doOnError(_ -> count("failed by a peer"))
        .onErrorReturn(PeerCancelledException.class, false)
        .block();
  }

  @ParameterizedTest
  @ValueSource(strings = {"host", "model"})
  void messagesArriveWholeOnceAndInOrderThroughTimeoutsAndCancels(String backend) {
    Set<Integer> sent = ConcurrentHashMap.newKeySet();
    Set<Integer> arrived = ConcurrentHashMap.newKeySet();
    play(
        2,
        backend,
        (group, seed, own) -> {
          int first = 1000 * (int) seed + 1;
          try (Tensor tensor = group.allocate(DType.INT32, Shape.of(50_000))) {
            // The receiver is rank 0, which pairs, for every other seed.
            if (group.rank() == seed % 2) {
              receiveUntil(first + ROUNDS, group, tensor, own, arrived);
            } else {
              IntStream.rangeClosed(first, first + ROUNDS)
                  .filter(value -> send(value, value < first + ROUNDS, group, tensor, own))
                  .forEach(sent::add);
            }
          }
        },
        "cancelled",
        "timed out");
    assertThat(arrived).containsAll(sent);
  }

  /// Returns whether it is known to have succeeded.
  private boolean send(
      int value, boolean mayCancel, Group group, Tensor tensor, SplittableRandom random) {
    tensor.copyFrom(filled((int) tensor.shape().elements(), value));
    int peer = 1 - group.rank();
    LockSupport.parkNanos(random.nextLong(1_000_000));
    if (mayCancel && random.nextInt(4) == 0) {
      return cancelAndSpoil(group.send(tensor, peer), tensor, random);
    }
    retried(hasty(group, random).send(tensor, peer)).block();
    return true;
  }

  private void receiveUntil(
      int last, Group group, Tensor tensor, SplittableRandom random, Set<Integer> arrived) {
    int peer = 1 - group.rank();
    for (int newest = 0; newest < last; ) {
      if (random.nextInt(3) > 0) {
        retried(hasty(group, random).receive(tensor, peer)).block();
      } else if (!receivesBeforeItsCancel(group, tensor, random)) {
        continue;
      }
      int value = tensor.toIntArray()[0];
      assertFilled(tensor, value);
      assertThat(value).isGreaterThan(newest);
      arrived.add(value);
      newest = value;
    }
  }

  /// It cancels on the group's thread, since Reactor drops a signal that crosses a cancel.
  private boolean receivesBeforeItsCancel(Group group, Tensor tensor, SplittableRandom random) {
    CompletableFuture<Void> receiving = group.receive(tensor, 1 - group.rank()).toFuture();
    LockSupport.parkNanos(random.nextLong(500_000));
    Loop loop = ((ReactiveGroup) group).resources().loop();
    if (loop.call(() -> receiving.cancel(false)).block()) {
      count("cancelled");
      return false;
    }
    receiving.join();
    return true;
  }

  private static Collectives hasty(Group group, SplittableRandom random) {
    return group.within(Duration.ofNanos(random.nextLong(100_000, 2_000_000)));
  }

  private Mono<Void> retried(Mono<Void> operation) {
    return operation
        .doOnError(RelayTimeoutException.class, _ -> count("timed out"))
        .retryWhen(
            Retry.indefinitely()
                .filter(error -> error instanceof RelayException known && known.isSafeToRetry()));
  }
}
