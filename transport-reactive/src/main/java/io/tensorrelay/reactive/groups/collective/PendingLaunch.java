package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Communicator;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Operations that are posted as one launch. The loop makes it, and the posting thread fills in the
/// result.
final class PendingLaunch {
  final List<Work> works;
  final List<Call> together;

  /// By `System.nanoTime()`, when it may be posted. Null for at once.
  final @Nullable Long notBeforeNs;

  /// 0 until it is posted.
  volatile long ticket;

  volatile @Nullable Throwable error;

  /// Whether the loop has seen the ticket.
  boolean seen;

  PendingLaunch(List<Work> works, List<Call> together, long delayNs) {
    this.works = works;
    this.together = together;
    this.notBeforeNs = delayNs == 0 ? null : System.nanoTime() + delayNs;
  }

  Communicator.Launch toLaunch(List<Call> calls, List<Long> ownStream) {
    if (works.size() == 1) {
      Work work = works.getFirst();
      Long stream = work.terms.stream();
      return new Communicator.Launch(
          work.plan.before, calls, work.plan.after, stream == null ? ownStream : List.of(stream));
    }
    return new Communicator.Launch(
        works.stream().flatMap(work -> work.plan.before.stream()).toList(),
        calls,
        works.stream().flatMap(work -> work.plan.after.stream()).toList(),
        works.stream()
            .map(work -> requireNonNullElse(work.terms.stream(), ownStream.getFirst()))
            .distinct()
            .toList());
  }
}
