package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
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

  @ParameterizedTest
  @ValueSource(strings = {"waits", "waits for nobody", "has another secret"})
  void aSecondProcessWithALiveRankFailsAndLaterRanksFindTheFirst(String how) {
    meeting.connect(meeting.builder(0, 3).waitFor());
    Relay first = meeting.connect(meeting.builder(1, 3).waitFor(0));
    List<String> card = meeting.card(1);
    RelayBuilder twin = meeting.builder(1, 3);
    switch (how) {
      case "waits" -> twin.waitFor(0);
      case "waits for nobody" -> twin.waitFor();
      default -> twin.secret("other");
    }

    assertThatThrownBy(() -> meeting.connect(twin)).hasMessageContaining("rank 1 is taken twice");

    assertThat(meeting.card(1)).isEqualTo(card);
    Meeting.deliver(meeting.connect(meeting.builder(2, 3)), first, 64);
  }

  @Test
  void aCardThatADeadTwinLeftIsPutRight() throws IOException {
    Relay first =
        meeting.connect(meeting.builder(0, 2).peerTimeout(Duration.ofSeconds(1)).waitFor());
    meeting.setCard(0, "127.0.0.1 " + Meeting.freePort() + " twin");

    Meeting.deliver(
        meeting.connect(meeting.builder(1, 2).peerTimeout(Duration.ofSeconds(1))), first, 64);
  }

  @Test
  void aTwinThatSlippedInTakesOverWhenTheFirstLeaves() {
    Duration brisk = Duration.ofSeconds(2);
    try (Logs logs = new Logs()) {
      Relay hub = meeting.connect(meeting.builder(0, 2).peerTimeout(brisk).waitFor());
      Relay first = meeting.connect(meeting.builder(1, 2).peerTimeout(brisk));
      meeting.setCard(1, "");
      Relay second = meeting.connect(meeting.builder(1, 2).peerTimeout(brisk).waitFor());
      Pair.await(
          () -> logs.text().contains("cannot link to a peer: rank 1 is taken twice"), logs::text);

      first.close();

      Pair.await(() -> !second.transport(0, Device.cpu()).name().equals("none"), logs::text);
      Meeting.deliver(hub, second, 64);
    }
  }

  @Test
  void aRefusedConnectionIsNotTakenForAnExit() throws IOException {
    Relay near = meeting.connect(meeting.builder(0, 3).waitFor());
    List<String> card = meeting.card(0);
    int closed = Meeting.freePort();
    meeting.setCard(0, card.get(0) + " " + closed + " " + card.get(2));
    Relay far = meeting.connect(meeting.builder(1, 3).waitFor());
    // By the time that another has given up on that port, this one has been refused too.
    assertThatThrownBy(() ->
            meeting.connect(
                meeting.builder(2, 3).waitFor(0).connectTimeout(Duration.ofMillis(500))))
        .hasMessageContaining("nothing of it answers at 127.0.0.1:" + closed);

    try (var _ = new Proxy(closed, Integer.parseInt(card.get(1)))) {
      Meeting.deliver(far, near, 64);
    }
  }

  private RelayBuilder inRun(String run, int rank) {
    return meeting.builder(rank, 3).environment(Map.of("TORCHELASTIC_RUN_ID", run));
  }

  @Test
  void twoRunsOnOneStoreAndNameStayApart() {
    Relay old = meeting.connect(inRun("old", 0).waitFor());
    assertThatThrownBy(
            () -> meeting.connect(inRun("new", 1).waitFor(0).connectTimeout(Duration.ofSeconds(1))))
        .hasMessageContaining("another run");

    Relay fresh = meeting.connect(inRun("new", 0).waitFor());

    Meeting.deliver(meeting.connect(inRun("new", 1).waitFor(0)), fresh, 64);
    Meeting.deliver(meeting.connect(inRun("old", 1).waitFor(0)), old, 64);
  }

  @Test
  void aRankWithoutARunsIdMeetsAnyRun() {
    Relay launched = meeting.connect(inRun("one", 0).waitFor());
    Relay unnamed = meeting.connect(inRun("none", 1).waitFor(0));
    Relay outsider = meeting.connect(inRun("two", 2).runId(""));

    Meeting.deliver(unnamed, launched, 64);
    Meeting.deliver(outsider, launched, 64);
  }

  @Test
  void groupsOfTwoRunsStayApart() throws IOException {
    String rendezvous = "tcp://127.0.0.1:" + Meeting.freePort();
    List<Group> groups =
        Flux.range(0, 4)
            .flatMapSequential(n ->
                Group.builder()
                    .environment(Map.of("TORCHELASTIC_RUN_ID", "run-" + n / 2))
                    .rendezvous(rendezvous)
                    .backend("host")
                    .rank(n % 2)
                    .worldSize(2)
                    .join())
            .collectList()
            .block(Meeting.LIMIT);
    try {
      assertThat(groups).hasSize(4);
      Mono.when(groups.get(0).barrier(), groups.get(1).barrier()).block(Meeting.LIMIT);
    } finally {
      Flux.fromIterable(groups).flatMap(group -> group.closeGracefully(Duration.ZERO)).blockLast();
    }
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
