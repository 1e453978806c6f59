package io.tensorrelay.reactive.observe;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.reactive.wire.Limits;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;

/// Collects a snapshot, one link after another. For the loop.
public final class Survey {
  private final List<RelaySnapshot.Entry> entries = new ArrayList<>();
  private final Instant now = Instant.now();
  private final long nowNs;

  /// Starts at this time of the loop's clock.
  public Survey(long nowNs) {
    this.nowNs = nowNs;
  }

  public void add(
      RelaySnapshot.Kind kind,
      int peer,
      String stream,
      String subject,
      String waitingFor,
      long sinceNs) {
    entries.add(
        new RelaySnapshot.Entry(
            kind,
            peer,
            Limits.printable(stream),
            Limits.printable(subject),
            waitingFor,
            now.minusNanos(nowNs - sinceNs)));
  }

  public void addAllocation(int rank, String subject, String waitingFor, Instant since) {
    entries.add(
        new RelaySnapshot.Entry(
            RelaySnapshot.Kind.ALLOCATION, rank, "", Limits.printable(subject), waitingFor, since));
  }

  public RelaySnapshot toSnapshot() {
    return new RelaySnapshot(entries);
  }
}
