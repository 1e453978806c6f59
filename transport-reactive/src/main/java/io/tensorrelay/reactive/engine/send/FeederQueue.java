package io.tensorrelay.reactive.engine.send;

import java.util.ArrayDeque;

/// The line in which sends wait to make their next elements, while a link has more streams than
/// credits. Elements made any earlier would only wait too, holding memory and leaving the cache.
/// For the loop.
final class FeederQueue {
  private final ArrayDeque<Feeder> line = new ArrayDeque<>();

  /// One element is due for each put that passed the line, so that those cannot starve it.
  private long owed;

  boolean isEmpty() {
    return line.isEmpty();
  }

  void await(Feeder feeder) {
    line.add(feeder);
  }

  /// Notes that a put got a credit without having stood in this line.
  void onPassed() {
    owed += line.isEmpty() ? 0 : 1;
  }

  /// Lets sends go until `room` elements have been asked for, and returns how many went.
  int give(long room) {
    int given = 0;
    for (; !line.isEmpty() && (room > 0 || owed > 0); given++) {
      // A send that has ended meanwhile asks for nothing, and so uses up nobody's share.
      long asked = line.remove().onGrant(room > 0 ? Long.MAX_VALUE : 1);
      room -= asked;
      owed -= asked;
    }
    owed = 0;
    return given;
  }

  void clear() {
    line.clear();
  }
}
