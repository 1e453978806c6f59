package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import java.util.SplittableRandom;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/// One operation of a group, which every member works out alike, and the means to check it.
final class Step {
  final int id;

  /// The rank with the special part, such as the one that cancels.
  final int root;

  final int length;

  /// For this rank's own choices.
  final SplittableRandom random;

  private final Plan plan;
  private final int salt;

  /// An operation has gone without a signal for the whole patience.
  static final class Hung extends RuntimeException {
    private static final long serialVersionUID = 1L;
  }

  static final int MAX_LENGTH = 1 << 18;

  Step(Plan plan, int id, int rank) {
    SplittableRandom shared = new SplittableRandom(Operation.of(plan, id).firstWord());
    this.plan = plan;
    this.id = id;
    this.root = shared.nextInt(Plan.JAVA_RANKS);
    this.length = (int) Operation.spread(shared, 4, MAX_LENGTH);
    this.salt = shared.nextInt();
    this.random = new SplittableRandom(shared.nextLong() + rank);
  }

  static int next(int rank) {
    return (rank + 1) % Plan.JAVA_RANKS;
  }

  static int previous(int rank) {
    return (rank + Plan.JAVA_RANKS - 1) % Plan.JAVA_RANKS;
  }

  /// What a rank contributes. No value is negative, and no sum of them overflows.
  int[] values(int rank) {
    int[] values = new int[length];
    Arrays.setAll(values, i -> ((salt + i) * 0x9E3779B9 + rank * 0x7F4A7C15) >>> 8);
    return values;
  }

  /// What no rank contributes.
  int[] filled(int negative) {
    int[] values = new int[length];
    Arrays.fill(values, negative);
    return values;
  }

  void expect(String what, int[] actual, int[] expected) {
    int at = Arrays.mismatch(actual, expected);
    if (at >= 0) {
      wrong(what + " differs at element " + at);
    }
  }

  void wrong(String what) {
    Line.WRONG.say("step " + id + ": " + what);
  }

  /// Starts an operation, cancels it at a random stage, and at once writes over its source.
  void cancelAndOverwrite(Mono<?> operation, Tensor source) {
    int[] poison = filled(-1);
    Disposable started = operation.onErrorComplete(RelayException.class).subscribe();
    Operation.dawdle(random);
    started.dispose();
    try {
      source.copyFrom(poison);
      Activity.GROUP_OVERWRITES.count();
    } catch (IllegalStateException held) {
      Activity.GROUP_OVERWRITES_REFUSED.count();
    }
  }

  /// Waits for an operation, and returns false if it fails in the way that is allowed.
  boolean succeeds(Mono<?> operation, Class<? extends Throwable> allowed) {
    return requireNonNull(
        patiently(operation.thenReturn(true).onErrorReturn(allowed, false)).block());
  }

  void await(Mono<?> operation) {
    patiently(operation).then().block();
  }

  private <T> Mono<T> patiently(Mono<T> operation) {
    return operation.timeout(plan.patience(), Mono.error(Hung::new));
  }
}
