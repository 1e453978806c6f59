package io.tensorrelay.kit.symmetric;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.tensorrelay.Completion;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.kit.group.GroupRank;
import io.tensorrelay.kit.group.RankProcesses;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.Topology;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.Serializable;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;

/// The suite that every provider of symmetric memory inherits.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@Timeout(120)
public abstract class SymmetricConformance {
  private static final Duration BRIEF = Duration.ofMillis(200);
  private static final long DATA = 4096;

  final Provider provider;
  final RankProcesses processes;

  /// A test's part on one rank.
  @FunctionalInterface
  interface Scene extends Serializable {
    void play(GroupRank groupRank, SymmetricMemory memory, Provider provider) throws Exception;
  }

  protected SymmetricConformance(Provider provider) {
    this.provider = provider;
    this.processes = provider.processes();
  }

  @AfterAll
  final void stopProcesses() {
    processes.close();
  }

  /// Plays on new memory, which must then close.
  final void play(int size, Scene scene) {
    Provider chosen = provider;
    processes.shared(
        size,
        a -> {
          SymmetricMemory memory = chosen.allocate(a);
          scene.play(a, memory, chosen);
          a.member().meet();
          a.await(memory.closeGracefully(a.member().patience()));
        });
  }

  private void playEverySize(Scene scene) {
    provider.sizes().forEach(size -> play(size, scene));
  }

  static int read(SymmetricMemory memory, int rank, long offset) {
    try (Tensor view = memory.view(rank, DType.INT32, Shape.of(1), offset)) {
      return view.toIntArray()[0];
    }
  }

  private static float[] pattern(int rank, int count) {
    float[] values = new float[count];
    IntStream.range(0, count).forEach(i -> values[i] = (float) (rank * 1000 + i % 997));
    return values;
  }

  @Test
  void itIsZeroedAndTellsTheTruthOfItself() {
    playEverySize((a, memory, provider) -> {
      boolean all = provider.mapsPeers() || a.size() == 1;
      assertThat(
              List.of(
                  memory.provider(),
                  memory.byteSize(),
                  memory.hostByteSize(),
                  memory.isPeerAccessAvailable()))
          .containsExactly(provider.name(), Provider.BYTES, 0L, all);
      assertThat(memory.topology())
          .isEqualTo(new Topology(a.rank(), a.size(), all ? a.size() : 1, false, all));
      assertThat(
              Arrays.mismatch(
                  a.keep(memory.buffer()).toByteArray(), new byte[(int) Provider.BYTES]))
          .isEqualTo(-1);
      long local = a.keep(memory.buffer()).address() + 40;
      for (int rank = 0; rank < a.size(); rank++) {
        int peer = rank;
        assertThat(memory.canAccess(peer)).isEqualTo(all || peer == a.rank());
        if (memory.canAccess(peer)) {
          assertThat(memory.peerAddress(local, peer))
              .isEqualTo(a.keep(memory.view(peer, DType.INT64, Shape.of(2), 40)).address());
        } else {
          assertThatThrownBy(() -> read(memory, peer, 0))
              .hasMessageContaining("cannot map rank " + peer);
          a.errorOf(memory.put(a.floats(1), peer, 0)).isInstanceOf(IllegalStateException.class);
        }
      }
      a.await(memory.barrier().then(memory.providerBarrier()));
      a.assertWorks(a.group());
    });
  }

  @Test
  void putsGetsAndViewsAgree() {
    playEverySize((a, memory, provider) -> {
      int count = 1_300_003;
      Completion put =
          a.await(memory.put(a.floats(pattern(a.rank(), count)), provider.next(a), DATA));
      assertThat(List.of(put.peer(), put.bytes(), put.transport().name()))
          .containsExactly(provider.next(a), 4L * count, provider.name());
      a.await(memory.barrier());
      Tensor own = a.keep(memory.view(a.rank(), DType.FLOAT32, Shape.of(count), DATA));
      assertThat(Arrays.mismatch(own.toFloatArray(), pattern(provider.previous(a), count)))
          .isEqualTo(-1);
      Tensor back = a.blank(count);
      a.await(
          memory
              .get(provider.next(a), DATA, back)
              .and(memory.put(a.blank(0), provider.next(a), Provider.BYTES)));
      assertThat(Arrays.mismatch(back.toFloatArray(), pattern(a.rank(), count))).isEqualTo(-1);
      assertThat(
              List.of(read(memory, a.rank(), DATA - 4), read(memory, a.rank(), DATA + 4L * count)))
          .containsOnly(0);
    });
  }

  @Test
  void whoSeesTheSignalSeesTheBytes() {
    playEverySize((a, memory, provider) -> {
      Tensor inbox = a.keep(memory.view(a.rank(), DType.FLOAT32, Shape.of(50_000), DATA));
      for (int round = 1; round <= 20; round++) {
        Tensor source = a.floats(pattern(a.rank() + round, 50_000));
        a.await(
            memory
                .put(source, DATA, new Signal(provider.next(a), 0), round)
                .and(memory.await(List.of(new Signal(a.rank(), 0)), round)));
        assertThat(
                Arrays.mismatch(
                    inbox.toFloatArray(), pattern(provider.previous(a) + round, 50_000)))
            .isEqualTo(-1);
        a.await(memory.barrier());
      }
    });
  }

  @Test
  void aBatchHasAnyNumberOfSignalsAndItsCounterMayWrap() {
    playEverySize((a, memory, provider) -> {
      IntFunction<List<Signal>> words =
          rank -> IntStream.range(0, 700).mapToObj(i -> new Signal(rank, 4L * i)).toList();
      for (int value : new int[] {Integer.MAX_VALUE - 1, Integer.MIN_VALUE + 5}) {
        a.await(memory.writeThenAwait(words.apply(provider.next(a)), words.apply(a.rank()), value));
        assertThat(a.keep(memory.view(a.rank(), DType.INT32, Shape.of(700), 0)).toIntArray())
            .containsOnly(value);
        a.await(memory.await(words.apply(a.rank()), value - 9).then(memory.barrier()));
      }
    });
  }

  @Test
  void aBarrierOfSomeRanksWaitsForThoseAlone() {
    assumeTrue(provider.mapsPeers());
    play(
        provider.sizes().getLast(),
        (a, memory, _) -> {
          int last = a.size() - 1;
          if (a.rank() == 0) {
            CompletableFuture<Void> barrier = memory.barrier(last, 0).toFuture();
            a.member().await("looked");
            assertThat(barrier).isNotDone();
            a.member().tell("waiting", "");
            a.await(barrier);
            assertThat(read(memory, 0, 0)).isEqualTo(7);
          } else if (a.rank() == last) {
            a.await(memory.barrier(last));
            a.member().tell("looked", "");
            a.member().await("waiting");
            a.await(memory.write(List.of(new Signal(0, 0)), 7).and(memory.barrier(0, last)));
          }
          a.await(memory.barrier());
        });
  }

  @Test
  void everyRankOffsetAndSizeIsChecked() {
    play(
        2,
        (a, memory, _) -> {
          int self = a.rank();
          Tensor two = a.floats(1, 2);
          Map<String, Mono<?>> bad = new HashMap<>();
          bad.put("rank 2 is out of range", memory.put(two, 2, 0));
          bad.put("rank -1 is out of range", memory.barrier(self, -1));
          bad.put("at offset -4", memory.get(self, -4, two));
          bad.put("at offset " + (Provider.BYTES - 4), memory.put(two, self, Provider.BYTES - 4));
          bad.put("at offset " + Long.MAX_VALUE, memory.put(two, self, Long.MAX_VALUE));
          bad.put("not at 2", memory.put(two, 8, new Signal(self, 2), 1));
          bad.put(
              "not at " + Provider.BYTES,
              memory.write(List.of(new Signal(self, Provider.BYTES)), 1));
          bad.put("only for its own signals", memory.await(List.of(new Signal(1 - self, 0)), 1));
          bad.put("among them", memory.barrier(1 - self));
          bad.put(
              "not contiguous", memory.put(a.keep(a.blank(4).strided(Shape.of(2), 2)), self, 0));
          bad.put(
              "overlaps",
              memory.put(a.keep(memory.view(self, DType.INT32, Shape.of(4), 0)), self, 4));
          bad.put(
              "do not lie within",
              Mono.fromCallable(() -> memory.view(self, DType.INT64, Shape.of(Provider.BYTES), 0)));
          bad.put(
              "not aligned",
              Mono.fromCallable(() -> memory.view(self, DType.INT64, Shape.of(1), 4)));
          bad.put(
              "is not in this rank's",
              Mono.fromCallable(() -> memory.peerAddress(two.address(), self)));
          bad.forEach((message, operation) ->
              a.errorOf(operation)
                  .isInstanceOf(IllegalArgumentException.class)
                  .hasMessageContaining(message));
          assertThat(a.keep(memory.view(self, DType.INT32, Shape.of(8), 0)).toIntArray())
              .containsOnly(0);
        });
  }

  @ParameterizedTest(name = "by cancelling: {0}")
  @ValueSource(booleans = {false, true})
  void anEndedWaitFreesItsStreamFailsWhatIsBehindItAndPoisonsItsSignal(boolean cancel) {
    play(
        2,
        (a, memory, provider) -> {
          List<Signal> never = List.of(new Signal(a.rank(), 0));
          CompletableFuture<Void> waiting =
              (cancel ? memory : memory.within(Duration.ofSeconds(1))).await(never, 5).toFuture();
          var behind = memory.put(a.floats(1), DATA, new Signal(provider.next(a), 8), 1).toFuture();
          if (cancel) {
            a.member().meet();
            waiting.cancel(false);
          } else {
            a.errorOf(waiting).isInstanceOf(RelayTimeoutException.class);
          }
          a.errorOf(behind).hasMessageContaining("an earlier wait on its stream has failed");
          a.await(memory.barrier());
          assertThat(List.of(read(memory, a.rank(), 8), read(memory, a.rank(), DATA)))
              .containsOnly(0);
          a.errorOf(memory.await(never, 1))
              .isInstanceOf(RejectedException.class)
              .hasMessageContaining("poisoned");
          a.errorOf(memory.observe(never.getFirst()).next()).hasMessageContaining("poisoned");
        });
  }

  @Test
  void aFailedWaitLowersNoWordFoolsNoPeerAndLetsNoQueuedPutRun() {
    play(
        2,
        (a, memory, provider) -> {
          Signal high = new Signal(a.rank(), 0);
          Signal never = new Signal(a.rank(), 4);
          Tensor source = a.floats(1);
          a.await(memory.write(List.of(high), 5));
          CompletableFuture<Void> waiting = memory.await(List.of(high, never), 1).toFuture();
          var behind =
              memory.whenQueued().put(source, DATA, new Signal(provider.next(a), 8), 1).toFuture();
          // Observing passes through the group's thread, which by then has posted the wait.
          assertThat(a.await(memory.observe(high).next())).isEqualTo(5);
          waiting.cancel(false);
          a.errorOf(behind).hasMessageContaining("an earlier wait on its stream has failed");
          a.await(memory.barrier());
          assertThat(Stream.of(0L, 8L, DATA).map(offset -> read(memory, a.rank(), offset)))
              .containsExactly(5, 0, 0);
          int seen =
              a.await(
                  memory
                      .observe(new Signal(provider.next(a), never.offset()))
                      .next()
                      .onErrorReturn(error -> error.getMessage().contains("poisoned"), 0));
          assertThat(seen).as("what the peer takes for real").isZero();
        });
  }

  @Test
  void aQueuedWaitThatFailsStopsItsStreamUntilTheApplicationHasHeard() {
    play(
        2,
        (a, memory, _) -> {
          List<Signal> never = List.of(new Signal(a.rank(), 0));
          List<Signal> done = List.of(new Signal(a.rank(), 4));
          a.await(memory.whenQueued().within(BRIEF).await(never, 1));
          a.errorOf(memory.write(done, 1)).hasMessageContaining("an earlier wait");
          a.errorOf(memory.write(done, 1)).hasMessageContaining("without whenQueued()");
          a.errorOf(memory.await(never, 1)).hasMessageContainingAll("poisoned", "timed out");
          assertThat(read(memory, a.rank(), 4)).isZero();
          a.await(memory.write(done, 1));
        });
  }

  @Test
  void aCopyHoldsTheMemoryOnItsOtherSideToo() {
    play(
        2,
        (a, memory, provider) -> {
          Tensor there = a.keep(memory.view(provider.next(a), DType.FLOAT32, Shape.of(1), DATA));
          Tensor late = a.floats(7);
          try (Lease _ = Tensors.lease(there, false)) {
            a.errorOf(memory.within(BRIEF).put(late, provider.next(a), DATA))
                .isInstanceOf(RelayTimeoutException.class);
          }
          assertThat(there.toFloatArray()).containsExactly(0);
        });
  }

  @Test
  void aSignalIsObservedUntilTheMemoryCloses() {
    play(
        2,
        (a, memory, provider) -> {
          BlockingQueue<Integer> seen = new LinkedBlockingQueue<>();
          var observing =
              memory.observe(new Signal(a.rank(), 12)).doOnNext(seen::add).then().toFuture();
          for (int value : new int[] {0, 3, 9}) {
            a.await(memory.write(List.of(new Signal(provider.next(a), 12)), value));
            assertThat(seen.poll(20, TimeUnit.SECONDS)).isEqualTo(value);
            a.member().meet();
          }
          a.await(memory.closeGracefully(BRIEF));
          a.await(observing);
          assertThat(seen).isEmpty();
        });
  }

  @Test
  void closingEndsWaitsAndAViewThatOutlivesItFailsCleanly() {
    play(
        2,
        (a, memory, provider) -> {
          Tensor view = a.keep(memory.view(provider.next(a), DType.FLOAT32, Shape.of(4), 0));
          Tensor slice = a.keep(view.slice(1, 2));
          CompletableFuture<Void> waiting =
              memory.await(List.of(new Signal(a.rank(), 64)), 1).toFuture();
          a.await(memory.closeGracefully(BRIEF));
          a.errorOf(waiting).isInstanceOf(RelayClosedException.class);
          for (Runnable use :
              List.<Runnable>of(
                  view::toFloatArray,
                  () -> slice.copyFrom(new float[1]),
                  slice::address,
                  view::retain,
                  memory::buffer)) {
            assertThatThrownBy(use::run)
                .isInstanceOf(IllegalStateException.class)
                .hasMessageContaining("symmetric memory is closed");
          }
          a.errorOf(a.group().broadcast(view, 0))
              .hasMessageContaining("symmetric memory is closed");
          a.errorOf(memory.put(a.floats(1), a.rank(), 0)).isInstanceOf(RelayClosedException.class);
        });
  }

  @Test
  void theHostSegmentLiesBehindTheBuffer() {
    Provider chosen = provider;
    processes.shared(
        2,
        a -> {
          try (SymmetricMemory memory =
              chosen.allocate(a, builder -> builder.hostBytes(8192).alignment(4096))) {
            int peer = 1 - a.rank();
            assertThat(a.keep(memory.buffer()).address() % 4096).isZero();
            a.await(
                memory
                    .put(a.floats(a.rank() + 1), peer, Provider.BYTES + 8188)
                    .then(memory.barrier()));
            Tensor onHost =
                a.keep(memory.view(a.rank(), DType.FLOAT32, Shape.of(1), Provider.BYTES + 8188));
            assertThat(onHost.segment().get(ValueLayout.JAVA_FLOAT, 0)).isEqualTo(peer + 1f);
            a.await(memory.put(onHost, a.rank(), 0));
            assertThat(read(memory, a.rank(), 0)).isEqualTo(Float.floatToIntBits(peer + 1f));
            a.errorOf(memory.put(a.floats(1, 2), peer, Provider.BYTES - 4))
                .hasMessageContaining("host segment of 8192");
          }
        });
  }

  @Test
  void anAllocationFailsOnAllRanksOrOnNone() {
    Provider chosen = provider;
    processes.shared(
        2,
        a -> {
          a.errorOf(chosen.builder(a).hostBytes(a.rank()).allocate())
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("but rank 1");
          a.errorOf(chosen.builder(a).provider(a.rank() == 0 ? "magic" : chosen.name()).allocate())
              .hasMessageContaining("'magic'");
          a.errorOf(SymmetricMemory.builder(a.group(), 1L << 42).provider(chosen.name()).allocate())
              .isInstanceOf(RelayException.class);
          chosen.allocate(a).close();
          a.assertWorks(a.group());
        });
  }

  @ParameterizedTest(name = "in a barrier: {0}")
  @ValueSource(booleans = {false, true})
  void aKilledPeerEndsAWaitAndTheStreamGoesOn(boolean barrier) {
    assumeTrue(
        Set.of("shm", "cuda-ipc").contains(provider.name()),
        "a library's world does not survive a death");
    Provider chosen = provider;
    processes.fatal(
        2,
        _ -> {},
        a -> {
          SymmetricMemory memory = a.await(chosen.builder(a).allocate());
          a.member().meet();
          if (a.rank() == 1) {
            a.member().await("never");
          }
          a.await(memory.write(List.of(new Signal(1, 0)), 1));
          CompletableFuture<Void> waiting =
              (barrier ? memory.barrier() : memory.await(List.of(new Signal(0, 0)), 1)).toFuture();
          a.member().kill(1);
          a.errorOf(waiting)
              .isInstanceOfSatisfying(
                  PeerLostException.class, lost -> assertThat(lost.peer()).isEqualTo(1));
          a.errorOf(memory.write(List.of(new Signal(1, 0)), 2))
              .isInstanceOf(PeerLostException.class);
          a.await(memory.put(a.floats(2), DATA, new Signal(0, 8), 4));
          assertThat(read(memory, 0, 8)).isEqualTo(4);
          a.await(memory.closeGracefully(BRIEF));
        });
  }
}
