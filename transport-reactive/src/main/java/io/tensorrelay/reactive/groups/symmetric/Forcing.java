package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.spi.Signaller;
import io.tensorrelay.symmetric.Signal;

/// Ends waits on a device by raising their words, and first marks that for the peers. For the loop.
///
/// The mark is the word of the barrier's pad in which a rank would count for itself. It is 0, then
/// one more than the index of the only forced signal, and then [#SEVERAL].
final class Forcing {
  private static final int SEVERAL = Integer.MAX_VALUE;

  private final AddressMap addresses;
  private final Signaller signaller;
  private int mark;

  Forcing(AddressMap addresses, Signaller signaller) {
    this.addresses = addresses;
    this.signaller = signaller;
  }

  void force(Signaller.Word word) {
    int self = addresses.info().rank();
    if (addresses.buffer().holds(word.at().region())) {
      int own = markOf(word.at().offset());
      mark = mark == 0 || mark == own ? own : SEVERAL;
      signaller.force(new Signaller.Word(addresses.barrierWord(self, self), mark));
    }
    signaller.force(word);
  }

  /// Whether the signal's rank may have forced it. Ask after reading its value. Blocks.
  static boolean isSuspect(AddressMap addresses, Signal signal) {
    int seen = addresses.pad().readWord(signal.rank(), (long) signal.rank() * Integer.BYTES);
    return seen == SEVERAL || seen == markOf(signal.offset());
  }

  private static int markOf(long offset) {
    return (int) Math.min(offset / Integer.BYTES + 1, SEVERAL);
  }
}
