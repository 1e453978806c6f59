package io.tensorrelay.reactive.join;

import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.relay.Edges;
import io.tensorrelay.reactive.wire.Limits;
import java.security.NoSuchAlgorithmException;
import java.security.SecureRandom;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/// What each side says first.
///
/// @param process a random name of the JVM
/// @param salt this side's half of the link's epoch
record Hello(
    RelaySettings.Identity identity, String transport, String process, Card card, long salt) {
  /// The option that, set to `false`, makes relays in one JVM meet as two processes would.
  static final String DIRECT_OPTION = "direct";

  private static final SecureRandom RANDOM = generator();
  private static final String PROCESS = randomName();
  private static final String OPEN = "*";

  static Hello of(RelaySettings settings, Card card) {
    boolean direct = !"false".equals(settings.placement().options().get(DIRECT_OPTION));
    return new Hello(
        settings.identity(),
        settings.placement().transport(),
        direct ? PROCESS : randomName(),
        card,
        RANDOM.nextLong());
  }

  static String randomName() {
    return HexFormat.of().toHexDigits(RANDOM.nextLong())
        + HexFormat.of().toHexDigits(RANDOM.nextLong());
  }

  /// Reads a peer's.
  ///
  /// @throws MismatchException if it is of another version
  static Hello read(Map<String, String> fields, int ownRank) {
    Fields read = new Fields(fields);
    long version = read.number("version");
    if (version != Limits.VERSION) {
      throw new MismatchException(
          "rank "
              + ownRank
              + " speaks protocol version "
              + Limits.VERSION
              + ", but rank "
              + read.number("rank")
              + " speaks version "
              + version);
    }
    return new Hello(
        new RelaySettings.Identity(
            "",
            read.text("engine"),
            (int) read.number("rank"),
            (int) read.number("world"),
            0,
            ranks(read.raw("sendTo")),
            ranks(read.raw("receiveFrom"))),
        read.text("transport"),
        read.text("process"),
        Card.parse(read.text("card")),
        read.number("salt"));
  }

  /// Its frame, with a fresh challenge.
  Map<String, String> fields() {
    Map<String, String> fields =
        new HashMap<>(
            Map.of(
                "version", Integer.toString(Limits.VERSION),
                "engine", identity.engineId(),
                "rank", Integer.toString(identity.rank()),
                "world", Integer.toString(identity.worldSize()),
                "sendTo", text(identity.sendTo()),
                "receiveFrom", text(identity.receiveFrom()),
                "transport", transport,
                "process", process,
                "salt", Long.toString(salt)));
    fields.put("card", card.text());
    fields.put("challenge", randomName());
    return fields;
  }

  int rank() {
    return identity.rank();
  }

  /// The edges with `peer`.
  ///
  /// @throws MismatchException if the two cannot be ranks of one relay
  Edges edgesWith(Hello peer) {
    if (identity.worldSize() != peer.identity.worldSize()) {
      throw disagreement(peer, "has world size", hello -> hello.identity.worldSize());
    }
    Edges edges = Edges.between(identity, peer.identity);
    if (edges.any()
        && !transport.equals(peer.transport)
        && !transport.equals(Transport.AUTO)
        && !peer.transport.equals(Transport.AUTO)) {
      throw disagreement(peer, "asks for transport", Hello::transport);
    }
    return edges;
  }

  /// The transport that either side asked for by name, or `auto`.
  String transportWith(Hello peer) {
    return transport.equals(Transport.AUTO) ? peer.transport : transport;
  }

  /// Kept to 53 bits, so that it survives any JSON reader.
  long epochWith(Hello peer) {
    return (salt + peer.salt) >>> 11;
  }

  private MismatchException disagreement(Hello peer, String verb, Function<Hello, Object> setting) {
    return new MismatchException(
        "rank "
            + rank()
            + " "
            + verb
            + " "
            + setting.apply(this)
            + ", but rank "
            + peer.rank()
            + " "
            + verb
            + " "
            + setting.apply(peer));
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

  /// Seeded here, because the default generator reads a file, which the loop must not do.
  private static SecureRandom generator() {
    try {
      SecureRandom random = SecureRandom.getInstance("DRBG");
      var _ = random.nextLong();
      return random;
    } catch (NoSuchAlgorithmException e) {
      return new SecureRandom();
    }
  }
}
