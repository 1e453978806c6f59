package io.tensorrelay.error;

/// The link to a peer, or to the store, is gone.
public final class PeerLostException extends RelayException {
  private static final long serialVersionUID = 1L;

  /// The value of [#peer()] when it is the store that was lost.
  public static final int STORE = -1;

  private final int peer;

  public PeerLostException(String message, int peer, Arrival arrival) {
    super(message, arrival, null);
    this.peer = peer;
  }

  /// The rank that was lost.
  public int peer() {
    return peer;
  }

  @Override
  public boolean isRetryable() {
    return true;
  }
}
