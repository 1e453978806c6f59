package io.tensorrelay.reactive.groups;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Group;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// What a cancel, a timeout, a refusal or a lost handle leaves behind.
@Timeout(60)
class GroupFaultTest {
  private static final Duration BRIEF = Duration.ofMillis(100);

  private static Throwable errorOf(Mono<?> mono) {
    return mono.then().materialize().block().getThrowable();
  }

  private static void assertUsable(List<Group> children) {
    Flux.fromIterable(children).flatMap(Group::barrier).blockLast();
    Flux.fromIterable(children).flatMap(child -> child.closeGracefully(BRIEF)).blockLast();
  }

  static Stream<Named<Function<Group, Mono<Group>>>> waysToMakeAGroup() {
    return Stream.of(
        Named.of("split", group -> group.split(0, 0)),
        Named.of("subgroup", group -> group.subgroup(0, 1)),
        Named.of("through", group -> Group.builder().backend("host").through(group).join()),
        Named.of("shrink", Group::shrink));
  }

  @ParameterizedTest
  @MethodSource("waysToMakeAGroup")
  void aNewGroupThatOneRankCancelledCanBeMadeAgain(Function<Group, Mono<Group>> making) {
    try (Ranks ranks = Ranks.onHost(2)) {
      for (int rank = 0; rank < 2; rank++) {
        assertThat(errorOf(making.apply(ranks.get(rank)).timeout(BRIEF)))
            .isInstanceOf(TimeoutException.class);
        ranks.all(Group::barrier);
        assertUsable(ranks.all(making));
      }
    }
  }

  @Tag("slow")
  @ParameterizedTest
  @MethodSource("waysToMakeAGroup")
  void aNewGroupThatTimedOutOnOneRankCanBeMadeAgain(Function<Group, Mono<Group>> making) {
    Ranks.onHost(2).close();
    try (Ranks ranks = new Ranks(2, builder -> builder.connectTimeout(Duration.ofSeconds(3)))) {
      assertThat(errorOf(making.apply(ranks.get(1)))).isInstanceOf(RelayTimeoutException.class);
      ranks.all(Group::barrier);
      assertUsable(ranks.all(making));
    }
  }

  @Test
  void aSplitThatOneRankRefusesFailsOnTheOther() {
    try (Ranks ranks = Ranks.onHost(2)) {
      assertThat(errorOf(ranks.get(1).split(-5, 0))).isInstanceOf(IllegalArgumentException.class);
      assertThat(errorOf(ranks.get(0).split(0, 0))).hasMessageContaining("rank 1's part");
      assertUsable(ranks.all(group -> group.split(0, 0)));
    }
  }

  @Test
  void aBatchThatCannotBeFilledEndsTheGroup() {
    try (Ranks ranks = Ranks.onHost(2)) {
      assertThat(errorOf(ranks.get(1).batch(batch -> batch.allGatherCoalesced(List.of(), null))))
          .isInstanceOf(NullPointerException.class);
      assertThat(errorOf(ranks.get(0).barrier())).hasMessageContaining("could not fill a batch");
    }
  }

  @Test
  void onlyATimeoutThatLeavesNothingBehindIsSafeToRetry() {
    try (Ranks ranks = Ranks.onHost(2);
        Tensor tensor = ranks.ints(1, 0)) {
      Collectives hasty = ranks.get(1).within(BRIEF);
      assertThat(((RelayException) errorOf(hasty.receive(tensor, 0))).isSafeToRetry()).isTrue();
      tensor.copyFrom(new int[] {1});
      try (Lease _ = Tensors.lease(tensor, true)) {
        assertThat(((RelayException) errorOf(hasty.broadcast(tensor, 0))).isSafeToRetry())
            .as("it has aborted the group")
            .isFalse();
      }
    }
  }

  @Test
  void aLostGroupFinishesItsOperationsAndCloses() {
    List<Group> groups = new ArrayList<>(Ranks.join(2, _ -> {}));
    try (Group kept = groups.removeFirst();
        Tensor slot = kept.allocate(DType.INT32, Shape.of(1));
        Tensor source = groups.getFirst().allocate(DType.INT32, Shape.of(1))) {
      CompletableFuture<Void> ended = groups.getFirst().ended().toFuture();
      CompletableFuture<Void> sending =
          groups.getFirst().send(source.copyFrom(new int[] {7}), 0).toFuture();
      CompletableFuture<Void> collected = new CompletableFuture<>();
      ReactiveGroup.whenLost(groups.removeFirst(), () -> collected.complete(null));
      Ranks.collectUntil(collected);

      kept.receive(slot, 1).block();
      sending.join();
      assertThat(slot.toIntArray()).containsExactly(7);
      Ranks.collectUntil(ended);
      assertThat(errorOf(kept.barrier())).hasMessage("rank 1 has closed the group");
    }
  }

  @Test
  void lostSymmetricMemoryLastsAsLongAsItsViewsAndIsThenFreed() {
    try (Ranks ranks = Ranks.onHost(2)) {
      List<SymmetricMemory> memories =
          new ArrayList<>(ranks.all(group -> SymmetricMemory.builder(group, 64).allocate()));
      SymmetricMemory kept = memories.removeFirst();
      CompletableFuture<Void> collected = new CompletableFuture<>();
      try (Tensor view = memories.getFirst().view(1, DType.INT32, Shape.of(1), 0)) {
        ReactiveGroup.whenLost(memories.removeFirst(), () -> collected.complete(null));
        Ranks.collectUntil(collected);
        kept.write(List.of(new Signal(1, 0)), 7).block();
        assertThat(view.toIntArray()).containsExactly(7);
      }
      // It completes only once the peer has let go.
      Ranks.collectUntil(kept.closeGracefully(BRIEF).toFuture());
    }
  }

  @Test
  void anAllocationThatTimesOutEndsTheGroupWhoseRanksNowCountApart() {
    Ranks.onHost(2).close();
    try (Ranks ranks = new Ranks(2, builder -> builder.connectTimeout(Duration.ofSeconds(2)))) {
      assertThat(errorOf(SymmetricMemory.builder(ranks.get(0), 64).allocate()))
          .isInstanceOfSatisfying(
              RelayTimeoutException.class, error -> assertThat(error.isSafeToRetry()).isFalse());
      assertThat(errorOf(ranks.get(1).ended())).hasMessageContaining("aborted by rank 0");
    }
  }
}
