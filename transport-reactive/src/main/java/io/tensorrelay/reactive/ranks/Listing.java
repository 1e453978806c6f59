package io.tensorrelay.reactive.ranks;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.wire.Fields;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// What a rank keeps in the store: its card and, in a large world, the ranks that it has edges
/// with. Two that both leave each other out agree without a connection.
///
/// In the store a card is `IP PORT NONCE`, under the key `tensorrelay/NAME/RANK`. A rank with a run
/// id also sets `tensorrelay/NAME/RANK/RUN`, and reads other ranks' keys of that form first.
///
/// A rank that listens on every interface, and reaches the store over loopback, adds a fourth word,
/// `*`. A rank whose store is off loopback then dials the store's host at that card's port.
///
/// A rank adds one more word if its world has over 16 ranks, it rules out all edges with some, and
/// it does not host the store: `peers=`, then the world's size and the ranks that it has edges
/// with, joined by commas. Two such ranks of one size and run id that leave each other out have met
/// once they have read that. If the store is lost after it has read the cards, it stops waiting for
/// the ranks that it leaves out. Other further words are ignored.
record Listing(Card card, @Nullable Peers peers) {
  /// Up to here a connection for each pair costs less than waiting to see each card.
  static final int SMALL_WORLD = 16;

  private static final String PEERS = "peers=";

  /// The only ranks of a world that one has edges with.
  record Peers(int worldSize, Set<Integer> ranks) {}

  static Listing of(Card card, RelaySettings.Identity self) {
    Set<Integer> ranks =
        IntStream.range(0, self.worldSize())
            .filter(rank -> rank != self.rank() && Edges.expected(self, rank).any())
            .boxed()
            .collect(Collectors.toUnmodifiableSet());
    boolean sparse = self.worldSize() > SMALL_WORLD && ranks.size() < self.worldSize() - 1;
    return new Listing(card, sparse ? new Peers(self.worldSize(), ranks) : null);
  }

  /// Reads [#text()], which is untrusted.
  static Listing parse(String text) {
    List<Integer> numbers =
        Stream.of(text.split(" ", -1))
            .filter(word -> word.startsWith(PEERS))
            .flatMap(word -> Fields.list(word.substring(PEERS.length())).stream())
            .map(number -> (int) Fields.parse(number))
            .toList();
    return new Listing(
        Card.parse(text),
        numbers.isEmpty()
            ? null
            : new Peers(numbers.getFirst(), Set.copyOf(numbers.subList(1, numbers.size()))));
  }

  String text() {
    return peers == null
        ? card.text()
        : Stream.concat(Stream.of(peers.worldSize()), peers.ranks().stream().sorted())
            .map(String::valueOf)
            .collect(Collectors.joining(",", card.text() + " " + PEERS, ""));
  }

  /// Whether its rank, of a world of this size, has said that it has no edge with `rank`.
  boolean leavesOut(int rank, int worldSize) {
    return peers != null && peers.worldSize() == worldSize && !peers.ranks().contains(rank);
  }
}
