package io.tensorrelay.reactive.groups.symmetric;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.groups.Ranks;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Seeded mixes of signalled puts and waits, with cancels, timeouts, overwritten sources and lost
/// views. Each round has a signal, a signal to pass it on with, and a place for each of their data.
@Timeout(300)
class SymmetricInterleavingTest {
  private static final int SEEDS = Integer.getInteger("tensorrelay.seeds", 3);
  private static final int ROUNDS = 100;
  private static final int LENGTH = 4096;
  private static final long ROUND_BYTES = 4L * (2 + 2 * LENGTH);
  private static final Set<String> EXPECTED = Set.of("passed on", "wait failed", "put cancelled");

  private final Set<String> outcomes = new HashSet<>();

  /// The model ends a wait by force, as a GPU does, and `shm` needs no force.
  @ParameterizedTest
  @ValueSource(strings = {"shm", ModelGpu.MAPPED})
  void whoSeesASignalSeesItsBytes(String provider) {
    try (Ranks ranks = new Ranks(2, provider.equals("shm") ? _ -> {} : ModelCollectives::use)) {
      // The threads add the timing, so it may take more seeds to meet every outcome.
      for (long seed = 0;
          seed < SEEDS || (seed < 20L * SEEDS && !outcomes.containsAll(EXPECTED));
          seed++) {
        List<SymmetricMemory> memories =
            ranks.all(group ->
                SymmetricMemory.builder(group, ROUNDS * ROUND_BYTES).provider(provider).allocate());
        SplittableRandom random = new SplittableRandom(seed);
        for (int round = 0; round < ROUNDS; round++) {
          try (Tensor source = ranks.ints(0, filled(round + 1))) {
            play(memories.get(0), memories.get(1), source, round, random);
          } catch (RuntimeException | AssertionError e) {
            throw new AssertionError("seed " + seed + ", round " + round, e);
          }
        }
        Flux.fromIterable(memories)
            .flatMap(memory -> memory.closeGracefully(Duration.ofSeconds(5)))
            .blockLast();
      }
    }
    assertThat(outcomes).containsAll(EXPECTED);
  }

  private static int[] filled(int value) {
    int[] values = new int[LENGTH];
    Arrays.fill(values, value);
    return values;
  }

  /// Rank 0 puts to rank 1, which waits for that and has queued a put of the same bytes back.
  private void play(
      SymmetricMemory zero,
      SymmetricMemory one,
      Tensor source,
      int round,
      SplittableRandom random) {
    long base = round * ROUND_BYTES;
    long data = base + 8;
    long echo = data + 4L * LENGTH;
    Signal there = new Signal(1, base);
    Signal back = new Signal(0, base + 4);
    int fault = random.nextInt(6);
    Tensor inbox = one.view(1, DType.INT32, Shape.of(LENGTH), data);

    Duration patience =
        Duration.ofNanos(fault == 0 ? random.nextLong(1, 1_000_000) : 30_000_000_000L);
    CompletableFuture<Void> waiting = one.within(patience).await(List.of(there), 1).toFuture();
    // One that comes after a timeout is no longer behind the wait.
    Mono<?> passing =
        fault == 0
            ? Mono.fromFuture(waiting).then(one.put(inbox, echo, back, 1))
            : one.whenQueued().put(inbox, echo, back, 1);
    CompletableFuture<Boolean> passed =
        passing.thenReturn(true).onErrorReturn(RelayException.class, false).toFuture();

    CompletableFuture<?> put = fault == 3 ? null : zero.put(source, data, there, 5).toFuture();
    // Even the shortest park outlasts a put on a quick machine.
    long untilNs = System.nanoTime() + random.nextLong(1 << random.nextInt(1, 20));
    while (System.nanoTime() - untilNs < 0) {
      Thread.onSpinWait();
    }
    if (fault == 1 && put.cancel(false)) {
      outcomes.add("put cancelled");
      try {
        source.copyFrom(filled(-1));
      } catch (IllegalStateException stillInUse) {
        outcomes.add("overwriting refused");
      }
    }
    if (fault >= 1 && fault <= 3) {
      waiting.cancel(false);
    }
    boolean wasPassed = passed.join();
    Mono.when(source.released(), inbox.released(), one.write(List.of(), 0)).block();
    if (random.nextInt(25) > 0) {
      inbox.close();
    }

    outcomes.add(wasPassed ? "passed on" : "wait failed");
    assertThat(ints(zero, 0, back.offset(), 1)).containsExactly(wasPassed ? 1 : 0);
    assertThat(ints(zero, 0, echo, LENGTH)).isEqualTo(filled(wasPassed ? round + 1 : 0));
    int[] landed = ints(one, 1, data, LENGTH);
    boolean hasLanded = landed[0] != 0;
    assertThat(landed).isEqualTo(filled(hasLanded ? round + 1 : 0));
    if (hasLanded) {
      assertThat(ints(one, 1, base, 1)).as("no word goes back").containsExactly(5);
    }
    int real = hasLanded ? 5 : 0;
    assertThat(zero.observe(there).next().onErrorReturn(RejectedException.class, real).block())
        .isEqualTo(real);
  }

  private static int[] ints(SymmetricMemory memory, int rank, long offset, int length) {
    try (Tensor view = memory.view(rank, DType.INT32, Shape.of(length), offset)) {
      return view.toIntArray();
    }
  }
}
