package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.Reusable;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.ref.Reference;
import java.lang.ref.WeakReference;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// A peer's memory that this side has borrowed. It is given back once, on any thread, directly or
/// by the tensor made from it.
final class Loan implements Reusable {
  private static final long RETRY_NS = 50_000_000;

  private final Loop loop;
  private final Budget.Account account;
  private final long bytes;
  private final Runnable onEnded;
  private @Nullable Span memory;
  private Runnable letGo = () -> {};

  /// That of the application's segment. Weak, since it refers to the tensor, which would then never
  /// be found to be lost.
  private volatile @Nullable WeakReference<Arena> scope;

  /// Makes one whose bytes are charged to `account`, and which runs `onEnded` on the loop.
  Loan(Loop loop, Budget.Account account, long bytes, Runnable onEnded) {
    this.loop = loop;
    this.account = account;
    this.bytes = bytes;
    this.onEnded = onEnded;
  }

  void hold(Span borrowed, Runnable release) {
    memory = borrowed;
    letGo = release;
  }

  Span span() {
    return requireNonNull(memory);
  }

  Tensor toTensor(TensorSpec spec) {
    return Tensors.in(span(), spec, this);
  }

  // Giving back closes the arena. The fence only makes the cleanup action refer to its argument.
  @SuppressWarnings({"restricted", "MustBeClosedChecker", "ReachabilityFenceUsage"})
  @Override
  public MemorySegment view(Object owner) {
    Arena arena = Arena.ofShared();
    scope = new WeakReference<>(arena);
    List<Object> kept = List.of(arena, owner);
    return span().segment().reinterpret(arena, _ -> Reference.reachabilityFence(kept));
  }

  @SuppressWarnings("restricted")
  @Override
  public MemorySegment confine(MemorySegment part, Arena arena) {
    return part.reinterpret(arena, null);
  }

  /// Gives it back.
  @Override
  public void run() {
    WeakReference<Arena> viewed = scope;
    Arena arena = viewed == null ? null : viewed.get();
    try {
      if (arena != null) {
        arena.close();
      }
    } catch (IllegalStateException inUse) {
      // An I/O or native call is still using the segment.
      loop.execute(() -> loop.schedule(Timer.of(this), RETRY_NS));
      return;
    }
    letGo.run();
    account.refund(bytes);
    loop.execute(onEnded);
  }
}
