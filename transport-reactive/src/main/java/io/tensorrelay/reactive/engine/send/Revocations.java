package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// The puts of one link that have no outcome yet, by the name of their stream or request.
/// Thread-safe.
///
/// Ending a stream is a command for the loop, but its caller may overwrite a source on the next
/// line. So the caller first revokes the puts itself, as a cancelling subscriber does.
public final class Revocations {

  /// The puts of one name.
  private static final class Line {
    final String name;
    @Nullable Entry newest;

    Line(String name) {
      this.name = name;
    }
  }

  /// A put's place in its line.
  private final class Entry implements Runnable {
    final Line line;
    final Put put;
    @Nullable Entry older;
    @Nullable Entry newer;
    boolean beforeEnd;

    Entry(Line line, Put put) {
      this.line = line;
      this.put = put;
    }

    @Override
    public void run() {
      remove(this);
    }
  }

  private final Map<String, Line> lines = new HashMap<>();

  /// The line of the last put. It stays while it is empty, so a busy stream leaves the map alone.
  private @Nullable Line recent;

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

  /// Notes a put, before the loop has it, and returns what forgets it again.
  public synchronized Runnable add(String name, Put put) {
    if (recent == null || !recent.name.equals(name)) {
      if (recent != null && recent.newest == null) {
        lines.remove(recent.name);
      }
      recent = lines.computeIfAbsent(name, Line::new);
    }
    Entry entry = new Entry(recent, put);
    entry.older = recent.newest;
    recent.newest = entry;
    if (entry.older != null) {
      entry.older.newer = entry;
    }
    return entry;
  }

  private synchronized void remove(Entry entry) {
    if (entry.older != null) {
      entry.older.newer = entry.newer;
    }
    if (entry.newer != null) {
      entry.newer.older = entry.older;
    } else {
      entry.line.newest = entry.older;
      if (entry.older == null && !entry.line.equals(recent)) {
        lines.remove(entry.line.name);
      }
    }
    entry.older = null;
    entry.newer = null;
  }

  private @Nullable Entry newestOf(String name) {
    Line line = lines.get(name);
    return line == null ? null : line.newest;
  }

  /// Notes that a stream ends behind the puts made so far, which closing it then leaves alone.
  public synchronized void markEnded(String stream) {
    for (Entry entry = newestOf(stream); entry != null; entry = entry.older) {
      entry.beforeEnd = true;
    }
  }

  /// Revokes the puts of a request: those of its stream, and the prepared ones.
  public void revokeRequest(String requestId, Revocation why) {
    revoke(requestId, _ -> true, why, true);
  }

  /// Revokes the puts of a stream.
  public void revokeStream(String stream, Revocation why) {
    revoke(stream, entry -> !entry.put.isPrepared(), why, true);
  }

  /// Revokes the puts of a stream that no end is to follow, and says if there were any.
  public boolean revokeUnended(String stream, Revocation why) {
    return revoke(stream, entry -> !entry.put.isPrepared() && !entry.beforeEnd, why, false);
  }

  /// The newest goes first, so that taking one back never lets a later one through.
  private boolean revoke(String name, Predicate<Entry> which, Revocation why, boolean certain) {
    List<Put> puts = new ArrayList<>();
    synchronized (this) {
      for (Entry entry = newestOf(name); entry != null; entry = entry.older) {
        if (which.test(entry)) {
          puts.add(entry.put);
        }
      }
      if (certain || !puts.isEmpty()) {
        resets.put(name, ++clock);
      }
    }
    puts.forEach(put -> put.revoke(why));
    return !puts.isEmpty();
  }
}
