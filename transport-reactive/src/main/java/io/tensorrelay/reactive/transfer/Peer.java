package io.tensorrelay.reactive.transfer;

import io.tensorrelay.reactive.wire.Limits;

/// The rank at the other end of a link.
///
/// @param epoch names this link among all that the two ranks have had
/// @param label how messages name it
public record Peer(int rank, String engineId, long epoch, String label) {
  public static Peer of(int rank, String engineId, long epoch) {
    String label = "rank " + rank;
    return new Peer(
        rank,
        engineId,
        epoch,
        engineId.equals("rank-" + rank) ? label : label + " (" + Limits.printable(engineId) + ")");
  }
}
