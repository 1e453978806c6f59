package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.invoke.MethodHandles;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// What the engine may do with a [Tensor], and an application may not.
public final class Tensors {
  private static @Nullable Parts opened;

  /// Makes a first handle.
  public interface Making {
    Tensor in(Span span, TensorSpec spec, Runnable onRelease);
  }

  /// Takes a lease.
  public interface Leasing {
    Lease lease(Tensor tensor, boolean write);
  }

  private record Parts(
      Making making,
      Leasing leasing,
      Function<Tensor, Storage> storage,
      Consumer<Tensor> discard,
      BiFunction<Tensor, String, Tensor> alias) {}

  /// A record in a constant, so that the JIT compiles each call as a direct one.
  private static final class Constant {
    static final Parts PARTS = parts();
  }

  private Tensors() {}

  /// [Tensor] hands its private methods over with this, as it is initialised.
  public static void open(
      Making making,
      Leasing leasing,
      Function<Tensor, Storage> storage,
      Consumer<Tensor> discard,
      BiFunction<Tensor, String, Tensor> alias) {
    opened = new Parts(making, leasing, storage, discard, alias);
  }

  /// The first handle on part of a region.
  public static Tensor in(Region region, long offset, TensorSpec spec, Runnable onRelease) {
    return in(new Span(region, offset, spec.byteSize()), spec, onRelease);
  }

  /// The first handle on a span in one piece, which has the size of `spec`.
  public static Tensor in(Span span, TensorSpec spec, Runnable onRelease) {
    return Constant.PARTS.making().in(span, spec, onRelease);
  }

  /// Queues a hold on a tensor's bytes for a transfer.
  public static Lease lease(Tensor tensor, boolean write) {
    return Constant.PARTS.leasing().lease(tensor, write);
  }

  /// Makes every handle on this memory refuse any new use, with this reason. [Tensor#released()]
  /// then says when the last use has ended.
  public static void revoke(Tensor tensor, String why) {
    Constant.PARTS.storage().apply(tensor).revoke(why);
  }

  /// Closes a handle that a pipeline has dropped, unless the pipeline only had it from a copy.
  public static void discard(Tensor tensor) {
    Constant.PARTS.discard().accept(tensor);
  }

  /// The same handle under another name. Unlike `named`, it leaves `tensor` as it is.
  public static Tensor alias(Tensor tensor, String name) {
    return Constant.PARTS.alias().apply(tensor, name);
  }

  private static Parts parts() {
    try {
      MethodHandles.lookup().ensureInitialized(Tensor.class);
    } catch (IllegalAccessException e) {
      throw new LinkageError("Tensor", e);
    }
    return requireNonNull(opened);
  }
}
