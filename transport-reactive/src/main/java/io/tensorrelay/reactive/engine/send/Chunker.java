package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.memory.Copier;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;

/// Gives the streams of one link a chunk each, round and round. For the loop.
///
/// A stream's puts go one after another. Taking turns, they would all finish at once, and leave the
/// link empty until the next ones were agreed.
final class Chunker {
  /// A stream's accepted puts that have chunks left.
  private record Line(Outbox stream, ArrayDeque<Chunks> puts) {}

  private final ChannelTable channels;
  private final Copier copier;
  private final ArrayDeque<Line> moving = new ArrayDeque<>();
  private final Map<Outbox, Line> lines = new HashMap<>();

  Chunker(ChannelTable channels, Copier copier) {
    this.channels = channels;
    this.copier = copier;
  }

  void start(Outbox stream, Chunks put) {
    if (!put.hasMore()) {
      put.commitIfRead();
      return;
    }
    Line line = lines.get(stream);
    if (line == null) {
      line = new Line(stream, new ArrayDeque<>(1));
      lines.put(stream, line);
      moving.add(line);
    }
    line.puts().add(put);
  }

  /// Starts chunks until no channel has room for one. A scattered chunk is the last of its turn,
  /// since the peer can work on its runs while the next ones are listed.
  int pump() {
    int work = 0;
    boolean listed = false;
    for (int blocked = 0; blocked < moving.size() && !listed; ) {
      Line line = moving.remove();
      Chunks put = line.puts().element();
      if (!put.isAbandoned()) {
        boolean scattered = put.isNextScattered();
        if (put.startNext(channels, copier)) {
          listed = scattered;
          work++;
          blocked = 0;
        } else {
          // Back to the front once all are blocked, so that each keeps its place in the round.
          blocked++;
        }
      }
      if (put.isAbandoned() || !put.hasMore()) {
        line.puts().remove();
        blocked = 0;
      }
      if (line.puts().isEmpty()) {
        lines.remove(line.stream());
      } else {
        moving.add(line);
      }
    }
    return work;
  }
}
