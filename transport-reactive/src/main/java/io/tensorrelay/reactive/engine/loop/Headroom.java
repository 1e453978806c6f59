package io.tensorrelay.reactive.engine.loop;

import java.lang.ref.SoftReference;
import java.util.concurrent.locks.LockSupport;

/// Keeps work from starting while the heap is full, since work that stops half-way costs links.
///
/// The JVM clears every soft reference before it throws an `OutOfMemoryError`. So a soft reserve
/// both warns of a full heap and gives the work that is under way room to finish.
final class Headroom {
  private static final int RESERVE_BYTES = 1 << 20;
  private static final long RETRY_NS = 50_000_000;
  private static volatile SoftReference<byte[]> reserve = newReserve();

  static {
    // The first call of a method can load classes, for which a full heap has no room.
    LockSupport.parkNanos(0);
    var _ = OutOfMemoryError.class;
  }

  private Headroom() {}

  /// Returns once the heap has room.
  static void await() {
    while (reserve.get() == null) {
      try {
        reserve = newReserve();
      } catch (OutOfMemoryError full) {
        pause();
      }
    }
  }

  static void pause() {
    LockSupport.parkNanos(RETRY_NS);
  }

  private static SoftReference<byte[]> newReserve() {
    return new SoftReference<>(new byte[RESERVE_BYTES]);
  }
}
