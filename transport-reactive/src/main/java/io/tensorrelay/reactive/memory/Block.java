package io.tensorrelay.reactive.memory;

import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.credit.Budget;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import org.jspecify.annotations.Nullable;

/// Memory taken from a [Pool]. It is released once, directly or by the tensor made from it.
public final class Block implements Runnable {
  private final Span span;
  private Budget.@Nullable Account account;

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

  /// Hands this block over to a tensor.
  public Tensor toTensor(TensorSpec spec) {
    return Tensors.in(span, spec, this);
  }

  /// Releases the block.
  @Override
  public void run() {
    // Read first, since the block may have a new owner as soon as the pool has it.
    Budget.Account charged = account;
    account = null;
    if (span.region() instanceof Slab slab) {
      slab.pool.give(slab, span.offset(), span.bytes());
    }
    if (charged != null) {
      charged.refund(span.bytes());
    }
  }
}
