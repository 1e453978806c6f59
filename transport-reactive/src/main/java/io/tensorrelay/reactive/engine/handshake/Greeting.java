package io.tensorrelay.reactive.engine.handshake;

import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.reactive.engine.wire.Fields;

/// A peer that has proved the secret, and the connection to it.
public record Greeting(Conversation conversation, Hello own, Hello peer) {
  /// Kept to 53 bits, so that it survives any JSON reader.
  public long epoch() {
    return (own.salt() + peer.salt()) >>> 11;
  }

  /// The pair's round, which is 0 for peers that have no ranks.
  long round() {
    Fields ours = own.fields();
    return ours.values().containsKey("world")
        ? Turns.round(ours.number("rank"), peer.fields().number("rank"), ours.number("world"))
        : 0;
  }

  /// The transport that either side has asked for by name, or `auto`.
  ///
  /// @throws MismatchException if they ask for different ones
  public String transport(String ownLabel, String peerLabel) {
    String ours = own.transport();
    String theirs = peer.transport();
    if (!ours.equals(theirs) && !ours.equals(Transport.AUTO) && !theirs.equals(Transport.AUTO)) {
      throw new MismatchException(
          "%s asks for transport %s, but %s asks for transport %s"
              .formatted(ownLabel, ours, peerLabel, theirs));
    }
    return ours.equals(Transport.AUTO) ? theirs : ours;
  }

  boolean onlyOwnHas(String feature) {
    return own.features().contains(feature) && !bothHave(feature);
  }

  /// What both sides have listed.
  boolean bothHave(String feature) {
    return own.features().contains(feature) && peer.features().contains(feature);
  }
}
