package io.tensorrelay.reactive.ranks;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.callbacks.Callbacks;
import io.tensorrelay.reactive.engine.EngineSettings;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;

/// What ranks are to the engine.
public final class Ranks {
  private Ranks() {}

  public static String label(int rank) {
    return "rank " + rank;
  }

  /// Its label has the engine id too, unless that is the default.
  public static Identity peer(int rank, String engineId) {
    boolean usual = engineId.equals("rank-" + rank);
    return new Identity(
        rank, engineId, label(rank) + (usual ? "" : " (" + Limits.printable(engineId) + ")"));
  }

  /// The lower rank leads.
  public static Peer.Role role(int self, int peer) {
    return self == peer ? Peer.Role.SELF : self < peer ? Peer.Role.LEADER : Peer.Role.FOLLOWER;
  }

  public static EngineSettings engineOf(RelaySettings settings) {
    RelaySettings.Identity self = settings.identity();
    return new EngineSettings(
        new Identity(self.rank(), self.engineId(), label(self.rank())),
        settings.access(),
        settings.placement(),
        settings.flow(),
        settings.timing(),
        settings.idle(),
        Callbacks.on(settings.callbacks()));
  }
}
