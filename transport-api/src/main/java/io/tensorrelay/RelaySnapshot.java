package io.tensorrelay;

import java.time.Instant;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;

/// What a relay is waiting for at one moment, for people to read. The words may change.
///
/// @param entries the oldest first
public record RelaySnapshot(List<Entry> entries) {
  public RelaySnapshot {
    entries = entries.stream().sorted(Comparator.comparing(Entry::since)).toList();
  }

  /// What an entry stands for.
  public enum Kind {
    /// A named stream that is not finished.
    STREAM,
    /// A put that still holds its tensors.
    PUT,
    /// A peer's offer that has no last answer yet.
    OFFER,
    GET,
    /// A subscription to a peer's default stream.
    RECEIVE,
    /// An `allocateAsync` that waits for memory.
    ALLOCATION
  }

  /// A stream or an operation.
  ///
  /// @param peer the other rank, or the relay's own for an allocation
  /// @param stream its name or request id, which is empty on the default stream
  /// @param subject its tensors; empty for a stream or a subscription
  /// @param since when it began
  public record Entry(
      Kind kind, int peer, String stream, String subject, String waitingFor, Instant since) {
    @Override
    public String toString() {
      return "%s %s%s%s%s: %s"
          .formatted(
              since,
              kind,
              kind == Kind.ALLOCATION ? "" : " with rank " + peer,
              stream.isEmpty() ? "" : " on '" + stream + "'",
              subject.isEmpty() ? "" : " of " + subject,
              waitingFor);
    }
  }

  /// An entry on each line.
  @Override
  public String toString() {
    return entries.stream().map(Entry::toString).collect(Collectors.joining("\n"));
  }
}
