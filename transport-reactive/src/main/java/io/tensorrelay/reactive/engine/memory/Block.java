package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.internal.Collected;
import io.tensorrelay.internal.Reusable;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// Memory taken from a [Pool]. It is released once, directly or by the tensor made from it.
public final class Block implements Reusable {
  private final Span span;
  private Budget.@Nullable Account account;

  /// Set if the application has a segment of it.
  Views.@Nullable Scope scope;

  Block(Span span) {
    this.span = span;
  }

  public Span span() {
    return span;
  }

  /// Refunds this block's bytes to `owner` on release.
  public void chargeTo(Budget.Account owner) {
    account = owner;
  }

  /// Hands this block over to one for fewer bytes, which take up as much of its slab.
  public Block narrowTo(long bytes) {
    slab().pool.uncount(span.bytes() - bytes);
    return new Block(span.slice(0, bytes));
  }

  /// Hands this block over to a tensor.
  public Tensor toTensor(TensorSpec spec) {
    if (span.region() instanceof Slab slab) {
      slab.pool.onTensor(this, spec);
    }
    return Tensors.in(span, spec, this);
  }

  /// Hands a block of collected memory over to a tensor that needs no closing.
  public Tensor toPlainTensor(TensorSpec spec) {
    run();
    return Tensors.in(span, spec, Collected.BY_COLLECTOR);
  }

  @Override
  public MemorySegment view(Object owner) {
    return span.region() instanceof Slab slab ? slab.pool.view(this, owner) : span.segment();
  }

  @SuppressWarnings("restricted")
  @Override
  public MemorySegment confine(MemorySegment part, Arena arena) {
    return part.reinterpret(arena, null);
  }

  /// Releases the block.
  @Override
  public void run() {
    // Read first, since the block may have a new owner as soon as the pool has it.
    Budget.Account charged = account;
    account = null;
    if (span.region() instanceof Slab slab) {
      slab.pool.release(this);
    }
    if (charged != null) {
      charged.refund(span.bytes());
    }
  }

  Slab slab() {
    return (Slab) span.region();
  }

  /// The bytes that it takes up in its slab.
  long capacity() {
    return Pool.blockBytes(span.bytes());
  }
}
