package io.tensorrelay;

/// What a relay holds at one moment. All of it is zero when nothing is going on.
///
/// @param creditsInUse over all peers
/// @param bytesInFlight held by those credits
/// @param outgoing puts that are queued, offered, moving or draining
/// @param incoming offers and transfers that are waiting, moving, draining or not yet emitted
/// @param streams named streams that are not finished
/// @param tensorBytes of tensors, allocated or received, whose memory is not back in the pool
public record RelayStats(
    int creditsInUse,
    long bytesInFlight,
    int outgoing,
    int incoming,
    int streams,
    long tensorBytes) {
  /// The stats of a relay that holds nothing.
  public static final RelayStats IDLE = new RelayStats(0, 0, 0, 0, 0, 0);
}
