package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.memory.Copier;
import java.util.ArrayDeque;

/// Gives the accepted puts of one link a chunk each, round and round. For the loop.
final class Chunker {
  private final ChannelTable channels;
  private final Copier copier;
  private final ArrayDeque<Chunks> moving = new ArrayDeque<>();

  Chunker(ChannelTable channels, Copier copier) {
    this.channels = channels;
    this.copier = copier;
  }

  void start(Chunks put) {
    if (put.hasMore()) {
      moving.add(put);
    } else {
      put.commitIfRead();
    }
  }

  /// Starts chunks until no channel has room for one. A scattered chunk is the last of its turn,
  /// since the peer can work on its runs while the next ones are listed.
  int pump() {
    int work = 0;
    boolean listed = false;
    for (int blocked = 0; blocked < moving.size() && !listed; ) {
      Chunks put = moving.remove();
      if (put.isAbandoned()) {
        continue;
      }
      boolean scattered = put.isNextScattered();
      if (put.startNext(channels, copier)) {
        listed = scattered;
        work++;
        blocked = 0;
      } else {
        // Back to the front once all are blocked, so that each put keeps its place in the round.
        blocked++;
      }
      if (put.hasMore()) {
        moving.add(put);
      }
    }
    return work;
  }
}
