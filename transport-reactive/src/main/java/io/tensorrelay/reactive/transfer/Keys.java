package io.tensorrelay.reactive.transfer;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.SequencedSet;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/// What became of the keyed puts of one stream, as their sender knows it. For the loop.
///
/// Every offer gets an answer, also after its put has failed. So a retry waits for the answer to
/// the last try, and goes out only if that did not arrive. The receiver's [RetryWindow] is needed
/// just for the answers that a lost link took with it.
final class Keys {
  private static final long FAILED_KEPT_NS = TimeUnit.HOURS.toNanos(1);

  /// A key whose put has arrived, or may have.
  private static final class Entry {
    final String key;
    final Fingerprint contents;

    /// How many keyed offers to this peer had been answered when this one was first made.
    final long answeredBefore;

    @Nullable Put unanswered;
    boolean arrived;
    boolean answerLost;
    boolean peerRestarted;
    long failedNs;

    Entry(String key, Fingerprint contents, long answeredBefore) {
      this.key = key;
      this.contents = contents;
      this.answeredBefore = answeredBefore;
    }
  }

  /// Counts the keyed offers to one peer, which push older keys out of its window.
  static final class Traffic {
    long offered;
    long answered;
  }

  private final Map<String, Entry> entries = new HashMap<>();

  /// Those whose subscribers heard of a success, and those who did not and so may retry.
  private final SequencedSet<Entry> succeeded = new LinkedHashSet<>();

  private final SequencedSet<Entry> failed = new LinkedHashSet<>();
  private final int window;

  Keys(int window) {
    this.window = window;
  }

  /// Whether a put has to wait for the answer to an earlier try.
  boolean holdsBack(Put put) {
    Entry entry = entries.get(put.key);
    return entry != null && entry.unanswered != null;
  }

  boolean hasArrived(Put put) {
    Entry entry = entries.get(put.key);
    return entry != null && entry.arrived;
  }

  /// Why a put whose source is ready can neither go nor count as a duplicate, or null.
  @Nullable Cause refusal(Put put, Traffic traffic, Peer peer) {
    Entry entry = entries.get(put.key);
    if (entry == null) {
      return null;
    }
    String key = "key '" + Limits.printable(put.key) + "'";
    String difference = entry.contents.differenceFrom(Fingerprint.of(put.parcel));
    if (difference != null) {
      return _ -> new MismatchException(key + " was used for " + difference);
    }
    if (!entry.arrived
        && (entry.peerRestarted || traffic.offered - entry.answeredBefore > window)) {
      String message =
          "lost "
              + peer.label()
              + " during the put with "
              + key
              + ", and it cannot say whether that arrived: "
              + (entry.peerRestarted ? "it has restarted" : "the key has left its retryWindow");
      return _ -> new PeerLostException(message, peer.rank(), Arrival.MAYBE);
    }
    return null;
  }

  void onOffered(Put put, Traffic traffic) {
    traffic.offered++;
    entries.computeIfAbsent(
                put.key, key -> new Entry(key, Fingerprint.of(put.parcel), traffic.answered))
            .unanswered =
        put;
  }

  /// Takes the answer to an offer, if it has had none yet.
  void onAnswered(Put put, boolean arrived, Traffic traffic) {
    Entry entry = entries.get(put.key);
    if (entry == null || !put.equals(entry.unanswered)) {
      return;
    }
    traffic.answered++;
    entry.unanswered = null;
    entry.arrived = arrived;
    if (!arrived && !entry.answerLost) {
      forget(entry);
    } else if (arrived
        && !failed.contains(entry)
        && succeeded.add(entry)
        && succeeded.size() > window) {
      forget(succeeded.getFirst());
    }
  }

  /// Once a retry has succeeded, its key is kept as that of any other success.
  void onSucceeded(Put put) {
    Entry entry = entries.get(put.key);
    if (entry != null
        && failed.remove(entry)
        && succeeded.add(entry)
        && succeeded.size() > window) {
      forget(succeeded.getFirst());
    }
  }

  /// Keeps the key of a put that ends without a `Completion`, and says what a retry of it risks.
  Arrival onFailed(Put put, long nowNs) {
    Entry entry = entries.get(put.key);
    if (entry == null) {
      return put.id() == 0 ? Arrival.NO : Arrival.MAYBE_KEYED;
    }
    if (failed.size() >= Limits.FAILED_KEYS && !failed.contains(entry)) {
      Entry oldest = failed.getFirst();
      if (nowNs - oldest.failedNs < FAILED_KEPT_NS) {
        return Arrival.MAYBE;
      }
      forget(oldest);
    }
    entry.failedNs = nowNs;
    succeeded.remove(entry);
    failed.addLast(entry);
    return Arrival.MAYBE_KEYED;
  }

  /// Notes that no answer will come, once every put of the link has failed.
  void onLinkDown(Traffic traffic) {
    traffic.answered = traffic.offered;
    for (Entry entry : entries.values()) {
      entry.answerLost |= entry.unanswered != null;
      entry.unanswered = null;
    }
    entries.values().removeIf(entry -> !failed.contains(entry) && !succeeded.contains(entry));
  }

  /// A new process has none of what the last one got, and cannot say what that was.
  void onPeerRestarted() {
    while (!succeeded.isEmpty()) {
      forget(succeeded.getFirst());
    }
    for (Entry entry : failed) {
      entry.arrived = false;
      entry.peerRestarted = true;
    }
  }

  private void forget(Entry entry) {
    entries.remove(entry.key);
    succeeded.remove(entry);
    failed.remove(entry);
  }
}
