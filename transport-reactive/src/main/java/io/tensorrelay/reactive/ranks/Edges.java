package io.tensorrelay.reactive.ranks;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// The edges between this rank and one other, as the two ranks' topologies agree on them.
///
/// A has an edge to B unless A's `sendTo` or B's `receiveFrom` is a list that leaves the other out.
/// If both are lists, they must agree. `world` must be equal. So must `transport`, unless one is
/// `auto`, which yields to the other. A disagreement is `REFUSED`.
public record Edges(boolean sends, boolean receives) {
  /// Compares two topologies.
  ///
  /// @throws MismatchException if one lists an edge that the other rules out
  public static Edges between(RelaySettings.Identity self, RelaySettings.Identity peer) {
    return self.rank() == peer.rank()
        ? expected(self, self.rank())
        : new Edges(hasEdge(self, peer), hasEdge(peer, self));
  }

  /// The edges with a rank that has not been met: all that this one does not rule out.
  static Edges expected(RelaySettings.Identity self, int rank) {
    Set<Integer> sendTo = self.sendTo();
    Set<Integer> receiveFrom = self.receiveFrom();
    if (sendTo == null || receiveFrom == null) {
      boolean open = rank != self.rank() || self.worldSize() == 1;
      return new Edges(open, open);
    }
    Edges listed = new Edges(sendTo.contains(rank), receiveFrom.contains(rank));
    return rank == self.rank() ? new Edges(listed.any(), listed.any()) : listed;
  }

  public boolean any() {
    return sends || receives;
  }

  private static boolean hasEdge(RelaySettings.Identity from, RelaySettings.Identity to) {
    boolean sends = lists(from.sendTo(), to);
    boolean receives = lists(to.receiveFrom(), from);
    if (from.sendTo() == null || to.receiveFrom() == null) {
      return (sends || from.sendTo() == null) && (receives || to.receiveFrom() == null);
    }
    if (sends != receives) {
      throw new MismatchException(
          "the topologies disagree: rank "
              + from.rank()
              + (sends ? " sends" : " does not send")
              + " to rank "
              + to.rank()
              + ", but rank "
              + to.rank()
              + (receives ? " receives" : " does not receive")
              + " from rank "
              + from.rank());
    }
    return sends;
  }

  private static boolean lists(@Nullable Set<Integer> ranks, RelaySettings.Identity who) {
    return ranks != null && ranks.contains(who.rank());
  }
}
