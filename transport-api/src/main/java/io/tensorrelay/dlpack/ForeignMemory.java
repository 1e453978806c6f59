package io.tensorrelay.dlpack;

import io.tensorrelay.internal.Reusable;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Host memory of another library, which gets it back only once the application's segment of it is
/// invalid.
final class ForeignMemory implements Reusable {
  private final MemorySegment memory;
  private final Runnable deleter;

  /// Weak, because it refers to the tensor, which would then never be found to be lost.
  private volatile WeakReference<@Nullable Arena> scope = new WeakReference<>(null);

  ForeignMemory(MemorySegment memory, Runnable deleter) {
    this.memory = memory;
    this.deleter = deleter;
  }

  // run() closes the arena. The fence only makes the cleanup action refer to its argument.
  @SuppressWarnings({"restricted", "MustBeClosedChecker", "ReachabilityFenceUsage"})
  @Override
  public MemorySegment view(Object owner) {
    Arena arena = Arena.ofShared();
    scope = new WeakReference<>(arena);
    List<Object> kept = List.of(arena, owner);
    return memory.reinterpret(arena, _ -> Reference.reachabilityFence(kept));
  }

  @SuppressWarnings("restricted")
  @Override
  public MemorySegment confine(MemorySegment part, Arena arena) {
    return part.reinterpret(arena, null);
  }

  @Override
  public void run() {
    Arena arena = scope.get();
    if (arena != null) {
      arena.close();
    }
    deleter.run();
  }
}
