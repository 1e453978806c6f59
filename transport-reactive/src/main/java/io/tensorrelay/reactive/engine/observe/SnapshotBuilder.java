package io.tensorrelay.reactive.engine.observe;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.reactive.engine.wire.Limits;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;

/// Collects a snapshot, one link after another. For the loop.
public final class SnapshotBuilder {
  private final List<RelaySnapshot.Entry> entries = new ArrayList<>();
  private final Instant now = Instant.now();
  private final long nowNs;

  /// Starts at this time of the loop's clock.
  public SnapshotBuilder(long nowNs) {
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

  public void addAllocation(int self, String subject, String waitingFor, Instant since) {
    entries.add(
        new RelaySnapshot.Entry(
            RelaySnapshot.Kind.ALLOCATION, self, "", Limits.printable(subject), waitingFor, since));
  }

  public RelaySnapshot toSnapshot() {
    return new RelaySnapshot(entries);
  }
}
