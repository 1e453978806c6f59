package io.tensorrelay.reactive.relay;

import io.tensorrelay.RelaySettings;
import io.tensorrelay.error.MismatchException;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// The edges between this rank and one other, as the two ranks' topologies agree on them.
public record Edges(boolean sends, boolean receives) {
  /// Compares two topologies.
  ///
  /// @throws MismatchException if one lists an edge that the other rules out
  public static Edges between(RelaySettings.Identity self, RelaySettings.Identity peer) {
    if (self.rank() == peer.rank()) {
      boolean listed = lists(self.sendTo(), self) || lists(self.receiveFrom(), self);
      boolean loops = listed || (self.sendTo() == null && self.worldSize() == 1);
      return new Edges(loops, loops);
    }
    return new Edges(hasEdge(self, peer), hasEdge(peer, self));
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
