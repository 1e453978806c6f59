package io.tensorrelay.reactive.symmetric;

import io.tensorrelay.spi.Signaller;
import io.tensorrelay.symmetric.Signal;

/// Ends waits on a device by raising their words, and first marks that for the peers. For the loop.
///
/// The mark is the word of the barrier's pad in which a rank would count for itself. It is 0, then
/// one more than the index of the only forced signal, and then [#SEVERAL].
final class Forcing {
  private static final int SEVERAL = Integer.MAX_VALUE;

  private final Space space;
  private final Signaller signaller;
  private int mark;

  Forcing(Space space, Signaller signaller) {
    this.space = space;
    this.signaller = signaller;
  }

  void force(Signaller.Word word) {
    int self = space.seat().rank();
    if (space.buffer().holds(word.at().region())) {
      int own = markOf(word.at().offset());
      mark = mark == 0 || mark == own ? own : SEVERAL;
      signaller.force(new Signaller.Word(space.barrierWord(self, self), mark));
    }
    signaller.force(word);
  }

  /// Whether the signal's rank may have forced it. Ask after reading its value. Blocks.
  static boolean isSuspect(Space space, Signal signal) {
    int seen = space.pad().readWord(signal.rank(), (long) signal.rank() * Integer.BYTES);
    return seen == SEVERAL || seen == markOf(signal.offset());
  }

  private static int markOf(long offset) {
    return (int) Math.min(offset / Integer.BYTES + 1, SEVERAL);
  }
}
