package io.tensorrelay.reactive.ranks;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.wire.Fields;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/// What a rank adds to its HELLO.
record RankHello(RelaySettings.Identity identity, Card card) {
  private static final String OPEN = "*";

  static RankHello read(Hello hello) {
    Fields read = hello.fields();
    return new RankHello(
        new RelaySettings.Identity(
            "",
            hello.name(),
            (int) read.number("rank"),
            (int) read.number("world"),
            0,
            ranks(read.raw("sendTo")),
            ranks(read.raw("receiveFrom"))),
        Card.parse(read.text("card")));
  }

  Map<String, String> fields() {
    return Map.of(
        "rank", Integer.toString(rank()),
        "world", Integer.toString(identity.worldSize()),
        "sendTo", text(identity.sendTo()),
        "receiveFrom", text(identity.receiveFrom()),
        "card", card.text());
  }

  int rank() {
    return identity.rank();
  }

  /// The edges with the peer of a greeting.
  ///
  /// @throws MismatchException if the two cannot be ranks of one relay
  Edges edgesWith(Greeting greeting) {
    RankHello peer = read(greeting.peer());
    if (identity.worldSize() != peer.identity.worldSize()) {
      throw new MismatchException(
          "rank %d has world size %d, but rank %d has world size %d"
              .formatted(rank(), identity.worldSize(), peer.rank(), peer.identity.worldSize()));
    }
    Edges edges = Edges.between(identity, peer.identity);
    if (edges.any()) {
      var _ = greeting.transport(Ranks.label(rank()), Ranks.label(peer.rank()));
    }
    return edges;
  }

  private static String text(@Nullable Set<Integer> ranks) {
    return ranks == null
        ? OPEN
        : ranks.stream().sorted().map(String::valueOf).collect(Collectors.joining(","));
  }

  private static @Nullable Set<Integer> ranks(String text) {
    if (text.equals(OPEN)) {
      return null;
    }
    return Fields.list(text).stream()
        .map(rank -> (int) Fields.parse(rank))
        .collect(Collectors.toUnmodifiableSet());
  }
}
