package io.tensorrelay.reactive.engine.wire;

/// The other end of a link.
///
/// @param role this side's part towards it
/// @param epoch names this link among all that the two have had
public record Peer(Identity identity, Role role, long epoch) {
  /// Which side decides, where both could.
  public enum Role {
    LEADER,
    FOLLOWER,
    /// The link leads back to this side.
    SELF
  }

  public int id() {
    return identity.id();
  }

  public String label() {
    return identity.label();
  }
}
