package io.tensorrelay.reactive.engine.memory;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// The segments that the application has of one pool's blocks. A block is used again only once its
/// segment is invalid. Thread-safe.
///
/// Making a segment invalid stops every thread of the JVM for a moment, which takes tens of
/// microseconds. So small blocks share a scope, and go back together when the last is released.
///
/// A scope is closed for each MiB or 128 small tensors.
final class Views {
  private static final long SCOPE_BYTES = 1 << 20;
  private static final int SCOPE_BLOCKS = 128;

  /// A tensor that stays open holds back the others of its scope, also lost ones. Past this much in
  /// shared scopes, no more is shared.
  private static final long SHARED_BYTES = 32 << 20;

  private final Consumer<Block> giveBack;

  /// Scopes that could not be closed, because an I/O or native call was using a segment.
  private final List<Scope> busy = new ArrayList<>();

  private @Nullable Scope current;
  private long sharedBytes;
  private boolean closed;

  /// Blocks whose segments become invalid together.
  static final class Scope {
    /// Weak, because it refers to its tensors, which would then never be found to be lost.
    private final WeakReference<Arena> arena;

    private final List<Block> released = new ArrayList<>();
    private int blocks;
    private long bytes;
    private long counted;

    private Scope(Arena arena) {
      this.arena = new WeakReference<>(arena);
    }

    private boolean isReleased() {
      return released.size() == blocks;
    }
  }

  Views(Consumer<Block> giveBack) {
    this.giveBack = giveBack;
  }

  /// A segment of a block, which keeps `owner` reachable.
  // The scope closes the arena. The fence only makes the cleanup action refer to its argument.
  @SuppressWarnings({"restricted", "MustBeClosedChecker", "ReachabilityFenceUsage"})
  MemorySegment open(Block block, Object owner) {
    Scope full = null;
    Arena arena;
    synchronized (this) {
      Scope scope = current;
      arena = scope == null ? null : scope.arena.get();
      if (scope == null || arena == null || scope.bytes + block.capacity() > SCOPE_BYTES) {
        full = seal();
        arena = Arena.ofShared();
        scope = new Scope(arena);
      }
      block.scope = scope;
      scope.blocks++;
      scope.bytes += block.capacity();
      if (scope.blocks > 1) {
        scope.counted += block.capacity();
        sharedBytes += block.capacity();
      }
      boolean hasRoom = scope.blocks < SCOPE_BLOCKS && scope.bytes < SCOPE_BYTES;
      current = hasRoom && !closed && sharedBytes < SHARED_BYTES ? scope : null;
    }
    // The block is not released before this returns, so its scope is open.
    List<Object> kept = List.of(arena, owner);
    MemorySegment view =
        block.span().segment().reinterpret(arena, _ -> Reference.reachabilityFence(kept));
    end(full);
    return view;
  }

  /// Takes a block whose tensor is gone.
  void release(Block block, Scope scope) {
    synchronized (this) {
      scope.released.add(block);
      if (!scope.isReleased() || scope.equals(current)) {
        return;
      }
    }
    end(scope);
  }

  /// Gives back the blocks that only wait for their scope to fill.
  void flush() {
    List<Scope> due;
    Scope last;
    synchronized (this) {
      last = seal();
      due = List.copyOf(busy);
      busy.clear();
    }
    end(last);
    due.forEach(this::end);
  }

  /// Flushes, and shares no more scopes.
  void close() {
    synchronized (this) {
      closed = true;
    }
    flush();
  }

  /// Lets no more blocks into the current scope, and returns it if they are all released.
  private @Nullable Scope seal() {
    Scope sealed = current;
    current = null;
    return sealed != null && sealed.isReleased() ? sealed : null;
  }

  private void end(@Nullable Scope scope) {
    if (scope == null) {
      return;
    }
    Arena arena = scope.arena.get();
    try {
      if (arena != null) {
        arena.close();
      }
    } catch (IllegalStateException inUse) {
      synchronized (this) {
        busy.add(scope);
      }
      return;
    }
    synchronized (this) {
      sharedBytes -= scope.counted;
    }
    scope.released.forEach(giveBack);
  }
}
