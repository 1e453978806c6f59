package io.tensorrelay.reactive.join;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import reactor.test.StepVerifier;

/// Ranks that come late, twice, or not at all.
class MembershipTest {
  private final Meeting meeting = new Meeting();

  @AfterEach
  void close() {
    meeting.close();
  }

  @Test
  void aRankIsAddedToARunningRelayAndToItsMergedReceive() {
    Relay hub = meeting.connect(meeting.builder(0, 4).waitFor());
    StepVerifier.create(Numbered.put(hub, hub.to(2), 0, TransferOptions.DEFAULT))
        .verifyErrorSatisfies(error ->
            assertThat(error)
                .isInstanceOf(PeerLostException.class)
                .hasMessage("rank 2 has not joined"));
    CompletableFuture<List<Integer>> arrived =
        hub.receive().map(Numbered::take).take(2).collectList().toFuture();

    for (int rank : List.of(3, 1)) {
      Relay late = meeting.connect(meeting.builder(rank, 4).waitFor(0));
      Numbered.put(late, late.to(0), rank, TransferOptions.DEFAULT).block();
      Meeting.deliver(hub, late, 64);
    }

    assertThat(arrived.join()).containsExactly(3, 1);
  }

  @Test
  void ranksThatDoNotWaitForEachOtherAreLinkedAllTheSame() {
    Relay first = meeting.connect(meeting.builder(1, 3).waitFor());
    Relay second = meeting.connect(meeting.builder(2, 3).waitFor());

    Meeting.deliver(first, second, 64);
  }

  @Test
  void aMergedReceiveOutlivesARankThatLeavesAndTakesItBack() {
    Relay hub = meeting.connect(meeting.builder(0, 3).waitFor());
    meeting.connect(meeting.builder(2, 3).waitFor(0));
    CompletableFuture<Long> count = hub.receive().map(Numbered::take).take(20).count().toFuture();

    for (int round = 0; round < 20; round++) {
      try (Relay visitor = meeting.connect(meeting.builder(1, 3))) {
        Numbered.put(visitor, visitor.to(0), round, TransferOptions.DEFAULT).block();
      }
    }

    assertThat(count.join()).isEqualTo(20);
    Pair.awaitIdle(hub);
  }

  @Test
  void aSecondProcessWithTheSameRankIsRefusedByName() {
    Duration brisk = Duration.ofSeconds(2);
    CompletableFuture<Relay> a = meeting.start(meeting.builder(0, 2).peerTimeout(brisk));
    Relay b = meeting.connect(meeting.builder(1, 2).engineId("first").peerTimeout(brisk));

    StepVerifier.create(meeting.builder(1, 2).engineId("second").connect())
        .verifyErrorSatisfies(error ->
            assertThat(error)
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll("rank 1 is taken twice", "first", "second"));
    Meeting.deliver(a.join(), b, 64);
  }

  @Test
  void transportsThatDisagreeAreNamedOnBothSides() {
    List<CompletableFuture<Relay>> ranks =
        List.of(
            meeting.start(meeting.builder(0, 2).transport("shm")),
            meeting.start(meeting.builder(1, 2).transport("tcp")));

    assertThat(ranks)
        .allSatisfy(rank ->
            assertThatThrownBy(rank::join)
                .cause()
                .isInstanceOf(MismatchException.class)
                .hasMessageContainingAll(
                    "rank 0 asks for transport shm", "rank 1 asks for transport tcp"));
  }

  @Test
  void connectingCanBeCancelledAndLeavesNoThread() {
    CompletableFuture<Relay> alone = meeting.start(meeting.builder(0, 2).engineId("abandoned"));
    meeting.card(0);

    alone.cancel(true);

    Pair.await(
        () ->
            Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> thread.getName().equals("tensor-relay-abandoned")),
        () -> "running");
  }

  @RepeatedTest(5)
  void sixRanksThatDialEachOtherAtOnceAllLink() {
    List<CompletableFuture<Relay>> ranks =
        IntStream.range(0, 6).mapToObj(rank -> meeting.start(meeting.builder(rank, 6))).toList();

    for (int rank = 0; rank < 6; rank++) {
      Meeting.deliver(ranks.get(rank).join(), ranks.get((rank + 1) % 6).join(), 64);
    }
  }
}
