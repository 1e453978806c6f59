package io.tensorrelay.internal;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;

/// The release of memory that goes on to another tensor, which an old segment must never show.
public interface Reusable extends Runnable {
  /// A segment of all the memory, which is invalid by the time that the memory is used again. It
  /// keeps `owner` reachable. Called at most once before the release.
  MemorySegment view(Object owner);

  /// Part of the memory, under the lifetime of `arena`.
  MemorySegment confine(MemorySegment part, Arena arena);
}
