package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;

/// What the ranks' agreement gives: tags, mismatches, withdrawal, and refusals before anything
/// runs.
abstract class AgreementSuite {
  private static final Duration BRIEF = Duration.ofMillis(300);

  private final RankProcesses processes;

  AgreementSuite(RankProcesses processes) {
    this.processes = processes;
  }

  private static void exchangeTagsInReverse(GroupRank a) {
    List<Tensor> tensors =
        IntStream.range(0, 4).mapToObj(i -> a.rank() == 1 ? a.floats(i) : a.blank(1)).toList();
    if (a.rank() == 1) {
      a.await(
          Mono.when(
              IntStream.range(0, 4)
                  .mapToObj(i -> a.group().send(tensors.get(i), 2, i / 2))
                  .toList()));
    } else if (a.rank() == 2) {
      IntStream.range(0, 4).forEach(i -> a.await(a.group().receive(tensors.get(i), 1, 1 - i / 2)));
      assertThat(tensors).map(tensor -> tensor.toFloatArray()[0]).containsExactly(2f, 3f, 0f, 1f);
    }
  }

  @Test
  void tagsPairOutOfOrderAndEachTagKeepsItsOrder() {
    processes.shared(3, AgreementSuite::exchangeTagsInReverse);
  }

  @Test
  void aReceiveFromAnyRankNamesItsSourceAndHoldsUpNoCollective() {
    processes.shared(
        4,
        a -> {
          if (a.rank() != 1) {
            a.await(a.group().barrier().then(a.group().send(a.floats(a.rank()), 1, 9)));
            return;
          }
          List<Tensor> slots = List.of(a.blank(1), a.blank(1), a.blank(1));
          var sources =
              slots.stream().map(slot -> a.group().receiveFromAny(slot, 9).toFuture()).toList();
          a.await(a.group().barrier());
          assertThat(sources).map(a::await).containsExactlyInAnyOrder(0, 2, 3);
          IntStream.range(0, 3)
              .forEach(i ->
                  assertThat(slots.get(i).toFloatArray())
                      .containsExactly((float) sources.get(i).join()));
        });
  }

  @Test
  void aBarrierWaitsForTheLastRank() {
    processes.shared(
        3,
        a -> {
          CompletableFuture<Void> barrier = a.rank() == 2 ? null : a.group().barrier().toFuture();
          if (a.rank() == 2) {
            a.await(a.group().send(a.floats(1), 0).and(a.group().send(a.floats(1), 1)));
          } else {
            a.await(a.group().receive(a.blank(1), 2));
            assertThat(barrier).isNotDone();
          }
          a.member().meet();
          a.await(barrier != null ? barrier : a.group().barrier().toFuture());
        });
  }

  @Test
  void aDisagreementNamesTheRanksAndMovesNothing() {
    processes.shared(
        3,
        a -> {
          boolean odd = a.rank() == 1;
          Tensor four = a.blank(4);
          Group group = a.group();
          a.errorOf(odd ? group.broadcast(four, 0) : group.allReduce(four, ReduceOp.SUM))
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll(
                  "rank 1 has broadcast of float32 x 4",
                  "ranks [0, 2] have all-reduce (SUM) of float32 x 4");
          a.errorOf(group.allReduce(odd ? a.allocate(DType.INT32, 4) : four, ReduceOp.SUM))
              .hasMessageContaining("rank 1 has all-reduce (SUM) of int32 x 4");
          a.errorOf(group.broadcast(odd ? a.blank(5) : four, 0))
              .hasMessageContaining("rank 1 has broadcast of float32 x 5");
          a.errorOf(group.allReduce(four, odd ? ReduceOp.MAX : ReduceOp.SUM))
              .hasMessageContaining("rank 1 has all-reduce (MAX)");
          a.errorOf(
                  group.allToAll(
                      a.blank(3),
                      new long[] {1, 1, 1},
                      odd ? four : a.blank(3),
                      new long[] {1, 1, odd ? 2 : 1}))
              .hasMessageContaining("rank 2 sends float32 x 1, but rank 1 expects float32 x 2");
          if (a.rank() > 0) {
            a.errorOf(odd ? group.send(a.blank(2), 2) : group.receive(four, 1))
                .isInstanceOf(MismatchException.class)
                .hasMessage("rank 1 sends float32 x 2, but rank 2 expects float32 x 4");
          }
          assertThat(four.toFloatArray()).containsOnly(-777);
          a.assertWorks(group);
        });
  }

  @Test
  void aRefusedCollectiveFailsTheOtherRanksPartToo() {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          Tensor six = a.blank(6);
          Tensor closed = a.blank(1);
          closed.close();
          Map<String, Mono<Void>> bad = new TreeMap<>();
          bad.put("root 2 is out of range", group.broadcast(six, 2));
          bad.put("is disabled", group.barrier().contextWrite(group.enabled(false)));
          bad.put("need as many outputs", group.allGatherCoalesced(List.of(six), List.of()));
          bad.put(
              "uint16 cannot be reduced",
              group
                  .allReduceSparse(
                      new SparseRows(a.allocate(DType.INT64, 1), a.allocate(DType.UINT16, 1)))
                  .then());
          bad.put("is closed", group.broadcast(closed, 0));
          bad.put("is not contiguous", group.broadcast(a.keep(six.strided(Shape.of(3), 2)), 0));
          bad.put(
              "int16 cannot be reduced", group.allReduce(a.allocate(DType.INT16, 2), ReduceOp.SUM));
          bad.put(
              "cannot all-reduce float32[6] into float32[5]",
              group.allReduce(six, a.blank(5), ReduceOp.SUM));
          bad.put("cannot be cut into 2 equal parts", group.allToAll(a.blank(5), a.blank(5)));
          bad.put(
              "cannot be cut into [1, 2] rows",
              group.allGather(a.blank(1), six, new long[] {1, 2}));
          bad.put("does not fit rank 0's part", group.allGather(a.blank(2), six));
          bad.put("needs a part for each rank", group.allGather(six, List.of(a.blank(6))));
          bad.put(
              "is not float32", group.reduceScatter(six, a.allocate(DType.INT32, 3), ReduceOp.SUM));
          bad.put("only the root has outputs", group.gather(six, List.of(six, six), 1));
          bad.put("overlaps another tensor", group.allToAll(six, six));
          bad.put(
              "one of them is written",
              group.allReduce(a.keep(six.slice(0, 3)), a.keep(six.slice(2, 5)), ReduceOp.SUM));
          bad.forEach((message, operation) -> {
            if (a.rank() == 0) {
              a.errorOf(operation).hasMessageContaining(message);
            } else {
              a.errorOf(group.allReduce(six, ReduceOp.SUM))
                  .isInstanceOf(PeerCancelledException.class)
                  .hasMessageContainingAll("rank 0's part was refused", message);
            }
          });
          assertThat(six.toFloatArray()).containsOnly(-777);
          a.assertWorks(group);
        });
  }

  @Test
  void aRefusedSendOrReceiveFailsItsCounterpartIfItHasOne() {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          Tensor good = a.floats(a.rank(), a.rank());
          Tensor bad = a.keep(a.blank(4).strided(Shape.of(2), 2));
          if (a.rank() == 0) {
            a.errorOf(group.send(good, -1)).hasMessageContaining("peer -1 is out of range");
            a.errorOf(group.batch(b -> IntStream.range(0, 5000).forEach(i -> b.send(good, 1, i))))
                .hasMessageContaining("too many for one batch");
            a.errorOf(group.send(bad, 1)).hasMessageContaining("is not contiguous");
            a.errorOf(group.send(good, 1)).hasMessageContaining("its receive was refused");
            a.errorOf(group.send(bad, 1)).hasMessageContaining("is not contiguous");
            a.await(group.send(good, 1));
          } else {
            a.errorOf(group.receive(good, 0)).hasMessageContaining("its send was refused");
            a.errorOf(group.receive(bad, 0)).hasMessageContaining("is not contiguous");
            a.errorOf(group.receive(bad, 0)).hasMessageContaining("is not contiguous");
            a.await(group.receive(good, 0));
          }
          assertThat(good.toFloatArray()).containsOnly(0);
        });
  }

  @Test
  void aMessageForAReceiveThatIsCancelledAfterItsPairingGoesToTheNext() {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          if (a.rank() == 1) {
            a.member().await("receiving");
            a.await(group.send(a.floats(1), 0, 4).and(group.send(a.floats(2), 0, 4)));
            return;
          }
          // A send to this rank itself is paired in the same step as the receive, and ends first.
          Tensor word = a.blank(1);
          Tensor abandoned = a.blank(1);
          Disposable.Swap receiving = Disposables.swap();
          CompletableFuture<Void> paired =
              group.send(a.floats(0), 0, 5).doOnSuccess(_ -> receiving.dispose()).toFuture();
          receiving.update(
              group.batch(b -> b.receive(word, 0, 5).receive(abandoned, 1, 4)).subscribe());
          a.member().tell("receiving", "");
          a.await(paired);
          a.errorOf(group.receive(a.blank(2), 1, 4))
              .hasMessage("rank 1 sends float32 x 1, but rank 0 expects float32 x 2");
          for (int[] next : new int[][] {{4, 1, 1}, {4, 1, 2}, {5, 0, 0}}) {
            Tensor slot = a.blank(1);
            assertThat(a.await(group.receiveFromAny(slot, next[0]))).isEqualTo(next[1]);
            assertThat(slot.toFloatArray()).containsExactly((float) next[2]);
          }
        });
  }

  @Test
  void aDisabledScopeFailsItsOperationsAndTheNearestScopeDecides() {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          a.errorOf(group.barrier().contextWrite(group.enabled(false)))
              .isInstanceOf(IllegalStateException.class)
              .hasMessage("group 'default' is disabled in this scope");
          a.await(
              group.barrier().contextWrite(group.enabled(true)).contextWrite(group.enabled(false)));
          Group other = a.own(group.split(0, 0));
          a.await(other.barrier().contextWrite(group.enabled(false)));
        });
  }

  @Test
  void aCancelledCollectiveFailsTheOthersPartsAndTheGroupGoesOn() {
    processes.shared(
        3,
        a -> {
          Tensor tensor = a.blank(4);
          if (a.rank() == 1) {
            a.group().allReduce(tensor, ReduceOp.SUM).subscribe().dispose();
            a.await(tensor.released());
          }
          a.member().meet();
          if (a.rank() != 1) {
            a.errorOf(a.group().allReduce(tensor, ReduceOp.SUM))
                .isInstanceOf(PeerCancelledException.class)
                .hasMessageContaining("rank 1 cancelled");
          }
          a.assertWorks(a.group());
        });
  }

  @Test
  void aCollectiveThatIsCancelledWhileItWaitsForItsTensorNeverTouchesIt() {
    processes.shared(
        2,
        a -> {
          Tensor tensor = a.floats(1);
          if (a.rank() == 1) {
            try (Lease _ = Tensors.lease(tensor, true)) {
              a.group().allReduce(tensor, ReduceOp.SUM).subscribe().dispose();
              a.assertWorks(a.group());
            }
          } else {
            a.errorOf(a.group().allReduce(tensor, ReduceOp.SUM))
                .isInstanceOf(PeerCancelledException.class);
            a.assertWorks(a.group());
          }
          assertThat(tensor.toFloatArray()).containsExactly(1);
        });
  }

  @Test
  void aTransferThatTimesOutUnpairedIsWithdrawn() {
    processes.shared(
        2,
        a -> {
          Tensor tensor = a.floats(5);
          Collectives hasty = a.group().within(BRIEF);
          a.errorOf(a.rank() == 0 ? hasty.send(tensor, 1, 1) : hasty.receive(tensor, 0, 2))
              .isInstanceOf(RelayTimeoutException.class)
              .hasMessageContaining("after 300 ms");
          a.await(tensor.released());
          a.member().meet();
          a.await(
              a.rank() == 0 ? a.group().send(a.floats(6), 1, 1) : a.group().receive(tensor, 0, 1));
          assertThat(tensor.toFloatArray()).containsExactly(a.rank() == 0 ? 5 : 6);
        });
  }

  @Test
  void randomCancelsNeverGiveAWrongResultOrAHang() {
    processes.shared(
        3,
        a -> {
          SplittableRandom random = new SplittableRandom(a.rank());
          int succeeded = 0;
          for (int round = 0; round < 120; round++) {
            Tensor tensor = a.floats(round, a.rank());
            CompletableFuture<Void> summing = a.group().allReduce(tensor, ReduceOp.SUM).toFuture();
            if (random.nextInt(6) == 0) {
              IntStream.range(0, random.nextInt(4000)).forEach(_ -> Thread.onSpinWait());
              summing.cancel(false);
            } else if (a.await(
                Mono.fromFuture(summing)
                    .thenReturn(true)
                    .onErrorReturn(PeerCancelledException.class, false))) {
              assertThat(tensor.toFloatArray()).containsExactly(3f * round, 3);
              succeeded++;
            }
          }
          assertThat(succeeded).isGreaterThan(40);
        });
  }

  @Test
  void anUncheckedGroupHasEveryKindOfOperationAndTags() {
    processes.fresh(
        3,
        builder -> builder.checked(false),
        a -> {
          a.assertWorks(a.group());
          CompletableFuture<Void> before = a.group().barrier().toFuture();
          exchangeTagsInReverse(a);
          a.await(before);
          Tensor spread = a.floats(a.rank());
          // The others count on a rank's part, so it is posted although it is cancelled.
          CompletableFuture<Void> spreading = a.group().broadcast(spread, 2).toFuture();
          if (a.rank() == 2) {
            spreading.cancel(false);
          }
          a.await(spread.released());
          assertThat(spread.toFloatArray()).containsExactly(2);
          a.errorOf(a.group().batch(b -> b.barrier().send(spread, 0, 5)))
              .hasMessageContaining("give no tag");
        });
  }
}
