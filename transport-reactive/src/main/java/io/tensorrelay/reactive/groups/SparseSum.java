package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Operation;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.groups.collective.GroupInfo;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import io.tensorrelay.reactive.groups.collective.Reducible;
import io.tensorrelay.reactive.groups.collective.Terms;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.LongStream;
import reactor.core.publisher.MonoSink;

/// A sparse all-reduce: the ranks gather their indices, and all-reduce only the rows in the union.
final class SparseSum {
  private static final long ZERO_BYTES = 4 << 20;
  private static final long POLL_NS = 20_000;

  private final Function<TensorSpec, Tensor> allocator;
  private final Supplier<CopyQueue> copyQueue;
  private final GroupInfo info;
  private final OperationQueue.Steps steps;

  private SparseSum(
      Function<TensorSpec, Tensor> allocator,
      Supplier<CopyQueue> copyQueue,
      GroupInfo info,
      OperationQueue.Steps steps) {
    this.allocator = allocator;
    this.copyQueue = copyQueue;
    this.info = info;
    this.steps = steps;
  }

  static void start(
      Function<TensorSpec, Tensor> allocator,
      Supplier<CopyQueue> copyQueue,
      OperationQueue operationQueue,
      Terms terms,
      SparseRows rows,
      MonoSink<SparseRows> sink) {
    operationQueue
        .info()
        .checkReduction()
        .accept(Reducible.of(rows.values().dtype(), ReduceOp.SUM));
    // The host reads the indices, so it must wait for the stream as the device would.
    Terms waiting =
        terms.order() != null || !operationQueue.info().device().isGpu()
            ? terms
            : new Terms(
                terms.timeoutNs(),
                terms.stream(),
                DeviceOrder.stream(requireNonNullElse(terms.stream(), operationQueue.stream())),
                false);
    // The operation holds the bytes, so the caller may close its handles.
    Span indices = spanOf(rows.indices());
    Span values = spanOf(rows.values());
    operationQueue.startAlone(
        "sparse all-reduce",
        List.of(rows.indices(), rows.values()),
        waiting,
        steps ->
            new SparseSum(allocator, copyQueue, operationQueue.info(), steps)
                .sum(indices, values, rows.values().spec()),
        SparseRows::close,
        sink);
  }

  private static Span spanOf(Tensor tensor) {
    try (Lease lease = Tensors.lease(tensor, false)) {
      return lease.span();
    }
  }

  private SparseRows sum(Span indices, Span values, TensorSpec spec) {
    long[] own = steps.prepare(() -> read(indices, spec.shape().dim(0)));
    long[] dims = spec.shape().toArray();
    long[] union = union(gather(own, spec));
    dims[0] = union.length;
    int[] positions =
        LongStream.of(own).mapToInt(index -> Arrays.binarySearch(union, index)).toArray();
    try (Tensor rows = steps.prepare(() -> longs(union));
        Tensor sums = steps.prepare(() -> allocate(spec.dtype(), Shape.of(dims)))) {
      steps.run(
          steps.prepare(() -> {
            if (sums.byteSize() > 0) {
              clear(sums);
              place(values, positions, sums);
            }
            return List.of(new Operation.AllReduce(sums, sums, ReduceOp.SUM));
          }));
      return new SparseRows(rows.retain(), sums.retain());
    }
  }

  private static long[] read(Span indices, long count) {
    try (Tensor tensor =
        Tensors.in(indices, TensorSpec.of(DType.INT64, Shape.of(count)), () -> {})) {
      return tensor.toLongArray();
    }
  }

  private Tensor longs(long[] values) {
    try (Tensor tensor = allocate(DType.INT64, Shape.of(values.length))) {
      return tensor.copyFrom(values).retain();
    }
  }

  /// Every rank's indices.
  private List<long[]> gather(long[] own, TensorSpec spec) {
    long width = LongStream.of(spec.shape().toArray()).skip(1).reduce(1, (a, b) -> a * b);
    long[] mine = {own.length, spec.dtype().code(), width};
    long[] heads = allGather(mine, Collections.nCopies(info.size(), (long) mine.length));
    List<Long> counts = new ArrayList<>();
    for (int at = 0; at < heads.length; at += mine.length) {
      if (heads[at + 1] != heads[1] || heads[at + 2] != heads[2]) {
        throw new MismatchException(
            "rank 0 has rows of "
                + describe(heads, 0)
                + ", but rank "
                + counts.size()
                + " has rows of "
                + describe(heads, at));
      }
      counts.add(heads[at]);
    }
    LongBuffer all = LongBuffer.wrap(allGather(own, counts));
    return counts.stream()
        .map(count -> {
          long[] indices = new long[Math.toIntExact(count)];
          all.get(indices);
          return indices;
        })
        .toList();
  }

  private static String describe(long[] heads, int at) {
    return DType.ofCode((int) heads[at + 1]) + " x " + heads[at + 2];
  }

  private long[] allGather(long[] own, List<Long> counts) {
    Shape all = Shape.of(counts.stream().mapToLong(Long::longValue).sum());
    try (Tensor input = steps.prepare(() -> longs(own));
        Tensor output = steps.prepare(() -> allocate(DType.INT64, all))) {
      steps.run(List.of(new Operation.AllGather(input, new Operation.Rows(output, counts))));
      return output.toLongArray();
    }
  }

  /// Each rank checks all ranks' indices, so that all fail alike.
  private static long[] union(List<long[]> all) {
    for (int rank = 0; rank < all.size(); rank++) {
      long[] sorted = LongStream.of(all.get(rank)).sorted().toArray();
      for (int i = 0; i < sorted.length; i++) {
        if (sorted[i] < 0 || (i > 0 && sorted[i] == sorted[i - 1])) {
          throw new IllegalArgumentException(
              "rank "
                  + rank
                  + " gives row "
                  + sorted[i]
                  + (sorted[i] < 0 ? ", which is negative" : " twice: add its own rows up first"));
        }
      }
    }
    return all.stream().flatMapToLong(LongStream::of).distinct().sorted().toArray();
  }

  private static void clear(Tensor tensor) {
    MemorySegment zeros =
        MemorySegment.ofArray(new byte[(int) Math.min(ZERO_BYTES, tensor.byteSize())]);
    for (long done = 0; done < tensor.byteSize(); done += ZERO_BYTES) {
      long bytes = Math.min(ZERO_BYTES, tensor.byteSize() - done);
      try (Tensor part = tensor.view(DType.UINT8, Shape.of(bytes), done)) {
        part.copyFrom(zeros.asSlice(0, bytes));
      }
    }
  }

  private void place(Span values, int[] positions, Tensor sums) {
    if (positions.length == 0) {
      return;
    }
    try (PagePool rows = PagePool.of(sums);
        Tensor selected = rows.select(positions);
        Lease lease = Tensors.lease(selected, true)) {
      if (!info.device().isGpu()) {
        lease.span().copyFrom(values);
        return;
      }
      CopyQueue queue = copyQueue.get();
      queue.copy(lease.span(), values);
      for (long ticket = queue.submit(); queue.finished() < ticket; ) {
        LockSupport.parkNanos(POLL_NS);
      }
    }
  }

  private Tensor allocate(DType dtype, Shape shape) {
    return allocator.apply(TensorSpec.of(dtype, shape));
  }
}
