package io.tensorrelay.internal;

import io.tensorrelay.tensor.DeviceAccess;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// Host memory that is freed by the garbage collector, and by nothing else.
public final class Collected extends Region {
  /// The release of a tensor that needs no closing.
  public static final Runnable BY_COLLECTOR = () -> {};

  // Small enough that no collector sets one aside as huge.
  private static final int BALLAST_BYTES = 128 << 10;

  @SuppressWarnings("UnusedVariable") // Keeps the compiler from leaving the allocation out.
  private static volatile byte[] ballast = {};

  private Collected(MemorySegment segment, @Nullable DeviceAccess access) {
    super(segment, access);
  }

  /// Zeroed memory, which counts against the JVM's limit on direct memory.
  public static Span allocate(long bytes, @Nullable DeviceAccess access) {
    MemorySegment segment = Arena.ofAuto().allocate(bytes, 2 * Long.BYTES);
    // Only the heap prompts a collection. Without as much garbage there, gigabytes would pile up.
    for (long left = bytes; left > 0; left -= BALLAST_BYTES) {
      ballast = new byte[(int) Math.min(left, BALLAST_BYTES)];
    }
    return new Span(new Collected(segment, access), 0, bytes);
  }
}
