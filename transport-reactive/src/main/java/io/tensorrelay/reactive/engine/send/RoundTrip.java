package io.tensorrelay.reactive.engine.send;

/// The shortest time from an offer to its first answer that a link has shown. For the loop.
final class RoundTrip {
  private long timedId;
  private long offeredNs;
  private long shortestNs;

  /// Times this offer, unless another is being timed.
  void onOffered(long id, long nowNs) {
    if (timedId == 0) {
      timedId = id;
      offeredNs = nowNs;
    }
  }

  void onAnswered(long id, long nowNs) {
    if (id == timedId) {
      timedId = 0;
      long tookNs = Math.max(1, nowNs - offeredNs);
      shortestNs = shortestNs == 0 ? tookNs : Math.min(shortestNs, tookNs);
    }
  }

  /// Zero until there has been an answer.
  long shortestNs() {
    return shortestNs;
  }
}
