package io.tensorrelay.reactive.transfer;

import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Reason;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;

/// The puts of one link that have no outcome yet, by the name of their stream or request.
/// Thread-safe.
///
/// Ending a stream is a command for the loop, but its caller may overwrite a source on the next
/// line. So the caller first revokes the puts itself, as a cancelling subscriber does.
public final class Revocations {
  /// Why puts were revoked: the peer hears `reason`, and their subscribers `cause`.
  public record Revocation(Reason reason, Cause cause) {}

  private final Map<String, Put> newest = new HashMap<>();

  /// When each name was last reset, until the loop has done that.
  private final Map<String, Long> resets = new HashMap<>();

  private long clock;

  /// The moment at which a handle is opened, for [#wasReset].
  public synchronized long now() {
    return clock;
  }

  /// Whether the stream that had this name at that moment is being reset. Later puts are another's.
  public synchronized boolean wasReset(String name, long since) {
    return resets.getOrDefault(name, since) > since;
  }

  /// Says that the loop has reset what had this name at that moment.
  public synchronized void onReset(String name, long when) {
    resets.computeIfPresent(name, (_, last) -> last > when ? last : null);
  }

  /// Notes a put, before the loop has it.
  public synchronized void add(String name, Put put) {
    put.revocations = this;
    put.name = name;
    put.older = newest.put(name, put);
    if (put.older != null) {
      put.older.newer = put;
    }
  }

  synchronized void remove(Put put) {
    if (put.older != null) {
      put.older.newer = put.newer;
    }
    if (put.newer != null) {
      put.newer.older = put.older;
    } else if (put.older != null) {
      newest.put(put.name, put.older);
    } else {
      newest.remove(put.name);
    }
    put.older = null;
    put.newer = null;
  }

  /// Notes that a stream ends behind the puts made so far, which closing it then leaves alone.
  public synchronized void markEnded(String stream) {
    for (Put put = newest.get(stream); put != null; put = put.older) {
      put.beforeEnd = true;
    }
  }

  /// Revokes the puts of a request: those of its stream, and the prepared ones.
  public void revokeRequest(String requestId, Revocation why) {
    revoke(requestId, _ -> true, why, true);
  }

  /// Revokes the puts of a stream.
  public void revokeStream(String stream, Revocation why) {
    revoke(stream, put -> put.kind != Put.Kind.PREPARED, why, true);
  }

  /// Revokes the puts of a stream that no end is to follow.
  public void revokeUnended(String stream, Revocation why) {
    revoke(stream, put -> put.kind != Put.Kind.PREPARED && !put.beforeEnd, why, false);
  }

  /// The newest goes first, so that taking one back never lets a later one through.
  private void revoke(String name, Predicate<Put> which, Revocation why, boolean certain) {
    List<Put> puts = new ArrayList<>();
    synchronized (this) {
      for (Put put = newest.get(name); put != null; put = put.older) {
        if (which.test(put)) {
          puts.add(put);
        }
      }
      if (certain || !puts.isEmpty()) {
        resets.put(name, ++clock);
      }
    }
    puts.forEach(put -> put.revoke(why));
  }
}
