package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.support.Jvm;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Pair;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;

/// What a large world costs, and that it still finds what is wrong.
class ManyPeersTest {
  private static final int LARGE = Listing.SMALL_WORLD + 1;
  private static final int RING = 128;

  private final Meeting meeting = new Meeting();

  @AfterEach
  void close() {
    meeting.close();
  }

  private static RelayBuilder inRing(RelayBuilder builder, int rank, int size) {
    return builder
        .transport("tcp")
        .idleStrategy(IdleStrategy.PARK)
        .sendTo((rank + 1) % size)
        .receiveFrom((rank + size - 1) % size);
  }

  private RelayBuilder inRing(int rank) {
    return inRing(meeting.builder(rank, LARGE), rank, LARGE);
  }

  @Test
  @Tag("slow")
  @Timeout(120)
  void anIdleMeshOfSixteenFitsInSixtyFourMebibytes(@TempDir Path folder) throws IOException {
    List<Relay> relays =
        Pair.world(
            16,
            (builder, _) ->
                builder
                    .transport("shm")
                    .idleStrategy(IdleStrategy.PARK)
                    .sharedMemoryDirectory(folder));
    try (Stream<Path> files = Files.walk(folder)) {
      long bytes =
          files.filter(Files::isRegularFile).mapToLong(file -> file.toFile().length()).sum();
      System.out.println("A mesh of 16 has " + (bytes >> 20) + " MiB of shared memory");

      assertThat(bytes).isBetween(1L << 20, 64L << 20);
      Meeting.deliver(relays.get(3), relays.get(11), 1 << 20);
    } finally {
      Flux.fromIterable(relays).flatMap(relay -> relay.closeGracefully(Duration.ZERO)).blockLast();
    }
  }

  @Test
  @Tag("slow")
  @Timeout(180)
  void aRingMakesAFewConnectionsForEachRank() throws Exception {
    String output = Jvm.runIsolated("true", List.of(), ManyPeersTest.class).strip();
    int connections = Integer.parseInt(output.lines().toList().getLast());
    System.out.println("A ring of " + RING + " makes " + connections + " connections");

    assertThat(connections).isBetween(RING, 16 * RING);
  }

  /// Connects a ring, and prints how many connections its network has had.
  public static void main(String[] args) throws IOException {
    try (Meeting meeting = new Meeting()) {
      List<CompletableFuture<Relay>> ranks =
          IntStream.range(0, RING)
              .mapToObj(rank ->
                  meeting.start(
                      inRing(meeting.builder(rank, RING), rank, RING)
                          .connectTimeout(Duration.ofMinutes(2))))
              .toList();
      for (int rank = 0; rank < RING; rank++) {
        Meeting.deliver(ranks.get(rank).join(), ranks.get((rank + 1) % RING).join(), 64);
      }
    }
    List<List<String>> tcp =
        Files.readAllLines(Path.of("/proc/net/snmp")).stream()
            .filter(line -> line.startsWith("Tcp:"))
            .map(line -> List.of(line.split(" ")))
            .toList();
    System.out.println(tcp.get(1).get(tcp.get(0).indexOf("ActiveOpens")));
  }

  @Test
  void anEdgeThatOnlyTheEarlierRankListsIsNamed() {
    meeting.connect(inRing(0).sendTo(1, 5).waitFor());

    assertThatThrownBy(() -> meeting.connect(inRing(5).waitFor(0)))
        .hasCauseInstanceOf(MismatchException.class)
        .hasMessageContaining("rank 0 sends to rank 5, but rank 5 does not receive");
  }

  @Test
  void anEdgeThatOnlyTheLaterRankListsIsNamed() {
    meeting.connect(inRing(0).waitFor());

    assertThatThrownBy(() -> meeting.connect(inRing(5).sendTo(0).waitFor(0)))
        .hasMessageContaining("rank 5 sends to rank 0, but rank 0 does not receive");
  }

  @Test
  void ranksWithNoEdgeStillCompareTheirWorlds() {
    meeting.connect(inRing(0).waitFor());

    assertThatThrownBy(
            () -> meeting.connect(inRing(meeting.builder(5, LARGE + 1), 5, LARGE + 1).waitFor(0)))
        .hasMessageContaining("world size");
  }

  @Test
  void aRankWithNoEdgeIsStillWaitedFor() {
    meeting.connect(inRing(0).waitFor());

    assertThatThrownBy(
            () -> meeting.connect(inRing(5).waitFor(0, 9).connectTimeout(Duration.ofSeconds(1))))
        .hasCauseInstanceOf(RelayTimeoutException.class)
        .hasMessageContaining("rank 9 has not joined");
  }

  @Test
  void aRankOfAnotherRunIsNotTakenForOneWithNoEdge() {
    meeting.connect(inRing(0).runId("old").waitFor());

    assertThatThrownBy(() ->
            meeting.connect(
                inRing(5).runId("new").waitFor(0).connectTimeout(Duration.ofSeconds(2))))
        .hasMessageContaining("another run");
  }

  @Test
  void aHostThatClosesAtOnceStrandsNobody() throws IOException {
    String rendezvous = "tcp://127.0.0.1:" + Meeting.freePort();

    // With no edges at all, most ranks never speak to each other.
    List<Integer> connected =
        Flux.range(0, LARGE)
            .flatMapSequential(rank ->
                Relay.builder()
                    .environment(Map.of())
                    .rendezvous(rendezvous)
                    .rank(rank)
                    .worldSize(LARGE)
                    .transport("tcp")
                    .sendTo()
                    .connect()
                    .flatMap(relay -> relay.closeGracefully(Duration.ZERO).thenReturn(rank)))
            .collectList()
            .block(Meeting.LIMIT);

    assertThat(connected).hasSize(LARGE);
  }
}
