package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.engine.transfer.Fingerprint;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.SequencedSet;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/// What became of the keyed puts of one stream, as their sender knows it. For the loop.
///
/// Every offer gets an answer, also after its put has failed. So a retry waits for the answer to
/// the last try, and goes out only if that did not arrive. The receiver's retry window is needed
/// just for the answers that a lost link took with it.
public final class Keys {
  private static final long FAILED_KEPT_NS = TimeUnit.HOURS.toNanos(1);

  /// A key whose put has arrived, or may have.
  private static final class Entry {
    final String key;
    final Fingerprint contents;

    /// How many keyed offers to this peer had been answered when this one was first made.
    final long answeredBefore;

    /// The id of an offer that has had no answer, or 0.
    long unanswered;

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
  private static final class Traffic {
    long offered;
    long answered;
  }

  private final Map<String, Entry> entries = new HashMap<>();

  /// Those whose subscribers heard of a success, and those who did not and so may retry.
  private final SequencedSet<Entry> succeeded = new LinkedHashSet<>();

  private final SequencedSet<Entry> failed = new LinkedHashSet<>();
  private final int window;
  private final Traffic traffic;

  /// The keys of a default stream.
  public Keys(int window) {
    this(window, new Traffic());
  }

  private Keys(int window, Traffic traffic) {
    this.window = window;
    this.traffic = traffic;
  }

  /// The keys of another stream to the same peer.
  Keys newSibling() {
    return new Keys(window, traffic);
  }

  /// Whether a put has to wait for the answer to an earlier try.
  boolean holdsBack(String key) {
    Entry entry = entries.get(key);
    return entry != null && entry.unanswered != 0;
  }

  boolean hasArrived(String key) {
    Entry entry = entries.get(key);
    return entry != null && entry.arrived;
  }

  /// Why a put whose source is ready can neither go nor count as a duplicate, or null.
  @Nullable Cause refusal(String key, LeasedTensors tensors, Peer peer) {
    Entry entry = entries.get(key);
    if (entry == null) {
      return null;
    }
    String named = "key '" + Limits.printable(key) + "'";
    String difference = entry.contents.differenceFrom(Fingerprint.of(tensors));
    if (difference != null) {
      return _ -> new MismatchException(named + " was used for " + difference);
    }
    if (!entry.arrived
        && (entry.peerRestarted || traffic.offered - entry.answeredBefore > window)) {
      String message =
          "lost "
              + peer.label()
              + " during the put with "
              + named
              + ", and it cannot say whether that arrived: "
              + (entry.peerRestarted ? "it has restarted" : "the key has left its retryWindow");
      return _ -> new PeerLostException(message, peer.id(), Arrival.MAYBE);
    }
    return null;
  }

  void onOffered(String key, long id, LeasedTensors tensors) {
    traffic.offered++;
    entries.computeIfAbsent(key, _ -> new Entry(key, Fingerprint.of(tensors), traffic.answered))
            .unanswered =
        id;
  }

  /// Takes the answer to an offer, if it has had none yet.
  void onAnswered(String key, long id, boolean arrived) {
    Entry entry = entries.get(key);
    if (entry == null || entry.unanswered != id) {
      return;
    }
    traffic.answered++;
    entry.unanswered = 0;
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
  void onSucceeded(String key) {
    Entry entry = entries.get(key);
    if (entry != null
        && failed.remove(entry)
        && succeeded.add(entry)
        && succeeded.size() > window) {
      forget(succeeded.getFirst());
    }
  }

  /// Keeps the key of a put that ends without a `Completion`, and says what a retry of it risks.
  Arrival onFailed(String key, boolean offered, long nowNs) {
    Entry entry = entries.get(key);
    if (entry == null) {
      return offered ? Arrival.MAYBE_KEYED : Arrival.NO;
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
  void onLinkDown() {
    traffic.answered = traffic.offered;
    for (Entry entry : entries.values()) {
      entry.answerLost |= entry.unanswered != 0;
      entry.unanswered = 0;
    }
    entries.values().removeIf(entry -> !failed.contains(entry) && !succeeded.contains(entry));
  }

  /// A new process has none of what the last one got, and cannot say what that was.
  public void onPeerRestarted() {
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
