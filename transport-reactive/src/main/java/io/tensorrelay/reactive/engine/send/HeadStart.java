package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.Limits;

/// Decides whether a stream's chunks follow their offers without waiting for ACCEPT. That saves a
/// round trip, and wastes them if the offer is parked. For the loop.
final class HeadStart {
  /// The receiver of a stream that has stalled must take so many in a row before it gets one again.
  private static final int PROBATION = 16;

  static final Chunks.Terms TERMS = new Chunks.Terms(Limits.EARLY_CHUNK_BYTES, null);

  private int owed;

  boolean suits(LeasedTensors tensors, Sender sender) {
    boolean suits = owed == 0 && sender.sendsEarly() && tensors.bytes() > 0;
    for (int part = 0; suits && part < tensors.count(); part++) {
      suits = sender.channels().skipsChunksFrom(tensors.device(part));
    }
    return suits;
  }

  void onParked(ParkReason why) {
    if (why.isStall()) {
      owed = PROBATION;
    }
  }

  void onAcceptedAtOnce() {
    owed = Math.max(0, owed - 1);
  }
}
