package io.tensorrelay.reactive.engine.send;

/// How many bytes a `send` may have made ahead, on one link and in one kind of memory. For the
/// loop.
///
/// The window is what has arrived in the last few round trips, so it grows until a long link is
/// full. Once many sends hold elements they share it, or each that stalls would keep all of it.
public final class SendWindow {
  /// A tensor takes up to two. The rest lets the rate rise, and covers answers that come in bursts.
  private static final int ROUND_TRIPS = 6;

  /// So many sends have a whole window each.
  private static final int WHOLE_WINDOWS = 8;

  private final long leastBytes;
  private final long mostBytes;
  private long bytes;
  private int holders;
  private long periodStartNs;
  private long arrivedBytes;

  SendWindow(long leastBytes, long mostBytes) {
    this.leastBytes = Math.min(leastBytes, mostBytes);
    this.mostBytes = mostBytes;
    this.bytes = this.leastBytes;
  }

  /// How many elements of this size one send may have unfinished.
  public long elements(long elementBytes) {
    long size = Math.max(1, elementBytes);
    // With two, one is made while the other moves.
    return holders <= WHOLE_WINDOWS
        ? Math.max(2, bytes / size)
        : Math.max(1, bytes / holders * WHOLE_WINDOWS / size);
  }

  /// Counts the sends that have unfinished elements.
  public void countHolders(int change) {
    holders += change;
  }

  void onArrived(long count, long nowNs, long roundTripNs) {
    arrivedBytes += count;
    long periodNs = ROUND_TRIPS * roundTripNs;
    long elapsedNs = nowNs - periodStartNs;
    if (elapsedNs > periodNs || elapsedNs < 0) {
      double share = (double) periodNs / elapsedNs;
      bytes = Math.clamp((long) (arrivedBytes * share), leastBytes, mostBytes);
      periodStartNs = nowNs;
      arrivedBytes = 0;
    }
  }
}
