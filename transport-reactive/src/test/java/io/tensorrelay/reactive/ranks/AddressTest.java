package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Ports, sockets and names that are used many times over.
class AddressTest {
  @Test
  void ranksJoinTwentyTimesUnderOneNameWithRankZeroLateAndRefuseOldOffers() {
    try (Meeting meeting = new Meeting()) {
      List<Offer> offers = new ArrayList<>();
      List<String> lastCard = List.of();
      for (int round = 0; round < 20; round++) {
        CompletableFuture<Relay> early = meeting.start(meeting.builder(1, 2).transport("tcp"));
        List<String> stale = lastCard;
        Pair.await(() -> !meeting.card(1).equals(stale), () -> "the old card");
        lastCard = meeting.card(1);
        try (Pair pair =
                new Pair(meeting.connect(meeting.builder(0, 2).transport("tcp")), early.join());
            Tensor source = Numbered.tensor(pair.a(), round);
            Tensor destination = Numbered.tensor(pair.b(), -1)) {
          Offer offer = pair.a().prepare(source).block(Meeting.LIMIT).offer();
          for (Offer old : offers) {
            assertThatThrownBy(() -> pair.b().get(old, destination).block(Meeting.LIMIT))
                .isInstanceOf(RejectedException.class);
          }
          pair.b().get(offer, destination).block(Meeting.LIMIT);
          assertThat(destination.toByteArray()).isEqualTo(source.toByteArray());
          offers.add(offer);
        }
      }
      assertThat(offers).extracting(Offer::epoch).doesNotHaveDuplicates();
    }
  }

  @Test
  void thirtyTwoGroupsStartAtOnceOnFreePorts() {
    List<Meeting> meetings = Stream.generate(Meeting::new).limit(32).toList();
    try {
      List<CompletableFuture<Relay>> relays = new ArrayList<>();
      for (Meeting meeting : meetings) {
        relays.add(meeting.start(meeting.builder(0, 2).transport("tcp")));
        relays.add(meeting.start(meeting.builder(1, 2).transport("tcp")));
      }
      for (int i = 0; i < relays.size(); i += 2) {
        assertThat(Meeting.deliver(relays.get(i).join(), relays.get(i + 1).join(), 100).bytes())
            .isEqualTo(100);
      }
    } finally {
      meetings.forEach(Meeting::close);
    }
  }

  @Test
  void aTakenPortFailsTheStoresHostAtOnceAndIsNamed() throws IOException {
    try (ServerSocket taken = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      Mono<Relay> connect =
          Relay.builder()
              .environment(Map.of())
              .rendezvous("tcp://127.0.0.1:" + taken.getLocalPort())
              .rank(0)
              .worldSize(2)
              .transport("tcp")
              .connect();

      assertThatThrownBy(() -> connect.block(Duration.ofSeconds(10)))
          .isInstanceOf(RejectedException.class)
          .hasMessageContaining(":" + taken.getLocalPort());
    }
  }

  @Test
  void listenOnTakesAPortAndATakenOneIsNamedWithItsCause() throws IOException {
    int port = Meeting.freePort();
    try (Meeting meeting = new Meeting()) {
      Relay first = meeting.connect(meeting.builder(0, 2).listenOn("127.0.0.2:" + port).waitFor());
      assertThat(meeting.card(0)).startsWith("127.0.0.2", Integer.toString(port));
      assertThatThrownBy(
              () -> meeting.builder(1, 2).listenOn("127.0.0.2:" + port).connect().block())
          .isInstanceOf(RejectedException.class)
          .hasMessageContainingAll("cannot listen on 127.0.0.2:" + port, "in use")
          .cause()
          .isNotNull();
      Meeting.deliver(meeting.connect(meeting.builder(1, 2)), first, 64);
      first.close();
      meeting.connect(meeting.builder(0, 2).listenOn("127.0.0.2:" + port));
    }
  }

  @ParameterizedTest
  @CsvSource({
    "::1, ::1, 0",
    "[::1], ::1, 0",
    "[::1]:7, ::1, 7",
    "a_b, a_b, 0",
    "a:65535, a, 65535"
  })
  void listenOnReadsHostsAndPorts(String text, String host, int port) {
    assertThat(
            RelaySettings.of(Relay.builder().rank(0).worldSize(1).listenOn(text))
                .meeting()
                .listen())
        .isEqualTo(InetSocketAddress.createUnresolved(host, port));
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "a:65536", "a:b", "tcp://a:1", "[::1"})
  void listenOnRefusesAnythingElse(String text) {
    assertThatThrownBy(() -> Relay.builder().listenOn(text))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("HOST:PORT");
  }

  @Test
  void fiftyThousandTransfersOpenNoSocket() {
    try (Pair pair = connectThroughOwnStore()) {
      Set<String> before = sockets();
      Set<String> seen = new HashSet<>();
      CompletableFuture<Long> arrived =
          pair.b().receive().take(50_000).map(Numbered::take).count().toFuture();
      for (int batch = 0; batch < 50; batch++) {
        pair.a().send(Numbered.range(pair.a(), 1000)).blockLast(Meeting.LIMIT);
        seen.addAll(sockets());
      }

      assertThat(arrived.join()).isEqualTo(50_000);
      assertThat(seen).isNotEmpty().isSubsetOf(before);
    }
  }

  /// A relay that dialled the store itself would open sockets to look for it again.
  private static Pair connectThroughOwnStore() {
    try (StoreServer server =
            StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
                .block(Meeting.LIMIT);
        Store store = Store.connect(server.address(), Meeting.LIMIT).block(Meeting.LIMIT)) {
      List<Relay> relays =
          Flux.range(0, 2)
              .flatMapSequential(rank ->
                  Relay.builder().store(store).rank(rank).worldSize(2).transport("tcp").connect())
              .collectList()
              .block(Meeting.LIMIT);
      return new Pair(relays.get(0), relays.get(1));
    }
  }

  /// By inode, so that one which was closed and replaced shows too.
  private static Set<String> sockets() {
    Set<String> sockets = new HashSet<>();
    for (String descriptor : Path.of("/proc/self/fd").toFile().list()) {
      try {
        sockets.add(Files.readSymbolicLink(Path.of("/proc/self/fd", descriptor)).toString());
      } catch (IOException e) {
        // It was the listing's own.
      }
    }
    sockets.removeIf(target -> !target.startsWith("socket:"));
    return sockets;
  }
}
