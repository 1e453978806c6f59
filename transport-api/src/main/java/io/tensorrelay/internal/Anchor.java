package io.tensorrelay.internal;

import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// What a memory's open handles and its segments refer to, and nothing else does. Once it is
/// collected, the application has lost them all.
public final class Anchor {
  private @Nullable MemorySegment view;

  synchronized MemorySegment viewOf(Reusable memory) {
    if (view == null) {
      view = memory.view(this);
    }
    return view;
  }
}
